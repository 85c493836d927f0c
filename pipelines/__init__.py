"""Dagster definitions. Each asset calls one stage of `prowl.stages`."""
