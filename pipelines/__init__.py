"""This package holds the Dagster definitions. Each asset calls one stage of `prowl.stages`."""

from prowl import moves

moves.install()
