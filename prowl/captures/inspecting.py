"""Drafts or tries a spec for `prowl captures inspect`, and stores nothing."""

from dataclasses import replace
from pathlib import Path

from infra.registry.tables import Document
from prowl.captures import drafting, names
from prowl.captures.importing import table_source
from prowl.captures.schema import Schema
from prowl.captures.spec import TableSpec
from prowl.captures.tables import open_table
from prowl.errors import BadCaptures
from prowl.progress import Progress
from world_model.data.declarations import Nearest, Others, Own
from world_model.data.spec import Kind
from world_model.errors import WorldModelError


def inspect(path: Path, given: TableSpec | None, progress: Progress) -> Document:
    """Reports what an import would hold. If it would be refused, `problem` says why, and the draft is still given."""
    table = open_table(path, given.encoding if given else None)
    spec, notes = (given, []) if given else drafting.guess(table, progress)
    report: Document = {
        "file": str(path),
        "form": table.form,
        "columns": table.columns,
        "notes": notes,
        "problem": None,
    }
    try:
        if not spec.properties:
            if not any(len(batch.rows) for batch in table.batches(table.columns[:1])):
                raise BadCaptures(f"{path} has no rows below its header.")
            raise BadCaptures(
                f"{path} has no column of state. Name some `properties` in the spec. It was read as {table.form}, "
                f"with the columns {names.listed(table.columns, 6)}."
            )
        if not given:
            trial = replace(spec, slots={"agent": 1}, team=None) if drafting.names_may_change(table, spec) else spec
            with table_source(path, trial, progress) as source:
                spec = drafting.refine(source.spill, notes)
        with table_source(path, spec, progress) as source:
            schema, lengths, total = source.schema(), [], 0.0
            for episode in source.episodes(schema):
                lengths.append(len(episode))
                total += episode.mean_return()
            notes += [f"Warning: {warning}" for warning in source.warnings()]
            report |= {
                "rows": source.spill.rows,
                "decimal": source.spill.numbers.decimal,
                "episodes": len(lengths),
                "steps": sum(lengths),
                "shortest": min(lengths),
                "longest": max(lengths),
                "mean_return": total / len(lengths) if schema.has_rewards else None,
                "lacks": schema.missing,
                "kinds": [_kind(schema, kind) for kind in schema.world.kinds],
            }
    except (BadCaptures, WorldModelError) as error:
        report["problem"] = str(error)
    return report | {"spec": spec.to_yaml()}


def as_yaml(report: Document) -> str:
    """Returns the spec, with the rest of the report as comments above it."""
    lines = [f"{Path(report['file']).name} is {report['form']}."]
    if not report["problem"]:
        lines.append(
            f"{report['rows']:,} rows{' with decimal commas' * (report['decimal'] == ',')} make {report['episodes']:,} "
            f"episodes of {report['shortest']:,} to {report['longest']:,} steps, {report['steps']:,} in all."
        )
        if report["mean_return"] is not None:
            lines.append(f"Their mean return for each agent is {report['mean_return']:.4g}.")
        for kind in report["kinds"]:
            lines += [
                f"Kind {kind['name']}: {names.listed(kind['entities'], 6)}",
                f"  has {names.listed(kind['properties'])}",
            ]
            lines += [f"  sees {names.listed(kind['sees'])}", f"  acts in {kind['actions']}"] if kind["actions"] else []
        if report["lacks"]:
            lines.append(f"With no {report['lacks']} they can train a world model, but no agents.")
    shown = (
        "".join(character if character.isprintable() else "?" for character in line)
        for line in (*lines, *report["notes"])
    )
    return "".join(f"# {line}\n" for line in shown) + report["spec"]


def _kind(schema: Schema, kind: Kind) -> Document:
    world, acts = schema.world, bool(kind.actions and schema.actions)
    return {
        "name": kind.name,
        "entities": [world.entities[slot].name for slot in world.slots(kind.name)],
        "properties": [f"{declared.name} ({declared.size} {declared.type})" for declared in kind.properties],
        "sees": [_term(term) for term in kind.view] if acts else [],
        "actions": str(kind.actions.to_gymnasium()) if kind.actions and acts else None,
    }


def _term(term: object) -> str:
    if isinstance(term, Own):
        return f"its {term.property}"
    if isinstance(term, Others):
        return f"the {'relative ' * term.relative}{term.property} of every other {' or '.join(term.kinds)}"
    return f"the nearest {term.count}" if isinstance(term, Nearest) else "the tiles round it"
