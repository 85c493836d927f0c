"""`prowl failures explain` says in plain words what the world model of a failure set gets wrong."""

import numpy as np

from infra.errors import NotFound
from infra.registry.tables import Document
from prowl.config.schema import NO_REFERENCE
from prowl.mining.confirmed import cases
from prowl.mining.confirmed.column_names import unused_labels
from prowl.mining.confirmed.statuses import withdrawn_versions
from prowl.mining.patterns import wording
from prowl.mining.patterns.finding import Analysis
from prowl.operations import failure_sets
from prowl.progress import Progress
from prowl.workspace import Workspace, forks, models
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.models import WORLD_MODEL
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel

_LEAST_STEPS, _LEAST_EPISODES = 4000, 8  # Earlier episodes are added to a cycle's own until there are so many.
_MOST_STEPS, _MOST_ENTITY_STEPS = 20_000, 200_000
_MOST_VERSIONS = 30


def explain(
    workspace: Workspace,
    set_id: int | None = None,
    later_versions: bool = True,
    progress: Progress | None = None,
    log: EpisodeLog | None = None,
) -> Document:
    """Finds the patterns of a failure set, or of the newest one, worst first.

    Measuring them under `later_versions` runs each of those models, and is most of the cost. A run passes its `log`,
    which has the episodes in memory.
    """
    if set_id is None:
        if not (sets := failure_sets.listing(workspace)):
            raise NotFound("No failure set has been mined yet. `prowl run` mines one in each cycle.")
        set_id = int(sets[-1]["id"])
    manifest, settings = failure_sets.show(workspace, set_id), workspace.plain_config.mining
    version, *later = _versions_from(workspace, failure_sets.failing_version(workspace, set_id))
    model = _model(workspace, version)
    most = min(_MOST_STEPS, _MOST_ENTITY_STEPS // len(model.spec.entities))
    mined = [failure["episode"] for failure in manifest["failures"]]
    searched = _episodes(workspace, log or EpisodeLog(workspace), set_id, mined, most)
    dismissed = cases.marked(workspace, "dismissed")
    episodes = [episode for episode in searched if episode.id not in dismissed]
    report: Document = {
        "id": set_id,
        "world_model": f"{WORLD_MODEL}@v{version}",
        "episodes": len(episodes),
        "steps": sum(map(len, episodes)),
        "unused_labels": unused_labels(model.spec, settings.labels),
        "changes": _changes(workspace),
    }
    if not episodes:
        return report | {"summary": "There is no episode to explain.", "events": {}, "patterns": []}

    analysis = Analysis(model, searched, settings)
    patterns, failures = analysis.patterns(), cases.episodes(workspace)
    if len(episodes) < len(searched):  # A new search would draw other bounds, so dismissing changes only the figures.
        analysis = Analysis(model, episodes, settings)
        patterns = analysis.ranked(patterns)
    errors = [[float(analysis.errors[found.kind].total_R[analysis.rows(found)].mean()) for found in patterns]]
    later = later if later_versions and patterns else []
    for done, number in enumerate(later):
        if progress:
            progress("Measuring later versions", done, len(later))
        errors.append(analysis.errors_under(_model(workspace, number), patterns))
    withdrawn = withdrawn_versions(workspace, WORLD_MODEL)
    documents = [wording.document(analysis, pattern) for pattern in patterns]
    for document, own in zip(documents, zip(*errors, strict=True), strict=True):
        document["failures"] = [episode for episode in document["episodes"] if episode in failures]
        document["errors"] = [
            {"version": number, "error": error, "withdrawn": number in withdrawn}
            for number, error in zip((version, *later), own, strict=True)
        ]
    events = {name.replace(" ", "_"): count for name, count in analysis.events.items()}
    return report | {"summary": _summary(report, analysis, bool(patterns)), "events": events, "patterns": documents}


def _changes(workspace: Workspace) -> Document | None:
    """Says how a fork's simulator differs from its source's, by all that its cycles have found."""
    if not (found := forks.changes(workspace)):
        return None
    regions = found["contradiction"]["regions"] if found["changed"] else []
    return {key: found[key] for key in ("changed", "lines", "contradicted_share")} | {"regions": regions}


def _summary(report: Document, analysis: Analysis, has_patterns: bool) -> str:
    size = f"{wording.counted(report['steps'], 'real step')} of {wording.counted(report['episodes'], 'episode')}"
    lines = [
        f"{report['world_model']} was tried on {size}.",
        wording.events_line(analysis),
    ]
    if not has_patterns:
        lines.append(
            "These errors are too small or in too few episodes to form a pattern, and other play may show more."
        )
    if report["unused_labels"]:
        lines.append(f"These keys of mining.labels fit no column: {', '.join(report['unused_labels'])}.")
    return " ".join(lines)


def _episodes(workspace: Workspace, log: EpisodeLog, cycle: int, failures: list[int], most_steps: int) -> list[Episode]:
    """Returns the episodes that a cycle mined, failures or not, and enough earlier ones to test a pattern on."""
    found: dict[int, Episode] = {}
    left_out: set[int] = set()
    if workspace.world_name == NO_REFERENCE:
        own = log.some(failures) + log.imported_sample(0, _LEAST_STEPS, cycle=cycle)
        groups = iter([own, log.imported_sample(0, _LEAST_STEPS)])
    else:
        # The cycle's evaluation comes after its failure set, which must read the same before and after.
        left_out |= {episode.id for episode in log.read(cycle=cycle, purpose="evaluation")}
        outdated = bool(forks.contradictions(workspace))  # Then the base may be of another simulator.
        groups = (log.read(cycle=number) for number in range(cycle, 0 if outdated else -1, -1))
    steps, random = 0, np.random.default_rng(0)
    for age, group in enumerate(groups):
        kept = [episode for episode in group if episode.id not in left_out]
        for episode in (kept[index] for index in random.permutation(len(kept))):
            if steps >= most_steps or (age and steps >= _LEAST_STEPS and len(found) >= _LEAST_EPISODES):
                return list(found.values())
            if episode.id not in found:
                found[episode.id], steps = episode, steps + len(episode)
    return list(found.values())


def _versions_from(workspace: Workspace, first: int) -> list[int]:
    """Returns this version and the later ones that still have their weights, thinned evenly if there are many."""
    if not (whole := failure_sets.versions_from(workspace, first)):
        raise NotFound(f"`prowl gc` has removed the weights of {WORLD_MODEL}@v{first} and of every later version.")
    return [
        whole[index] for index in np.linspace(0, len(whole) - 1, min(len(whole), _MOST_VERSIONS)).round().astype(int)
    ]


def _model(workspace: Workspace, version: int) -> SimulationModel:
    return models.load_world(workspace, models.numbered(workspace, WORLD_MODEL, version)).model
