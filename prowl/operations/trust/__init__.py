"""The verdict says how far the learned world can be trusted, from real play that it wasn't trained on.

It is for people, and steers nothing. That is why it may read test episodes.
"""

from infra.registry import versions
from infra.registry.tables import Document, Version
from prowl.workspace import Workspace, models, saved_verdict
from prowl.workspace.models import AGENTS, WORLD_MODEL


def assess(workspace: Workspace, version: Version | None = None) -> Document:
    """Judges the champions, or `version` in place of the champion of its name.

    The result has the `verdict` (trusted, doubtful or misleading), a `headline`, and `reasons` with the gravest first.
    It takes no real step. The champions' verdict is saved, so only the first call after a change takes seconds.
    """
    rests_on = saved_verdict.grounds(workspace)
    chosen = {name: models.aliased(workspace, name, versions.CHAMPION) for name in (WORLD_MODEL, AGENTS)}
    if version and version.name in chosen and rests_on.get(version.name) != version.version:
        chosen[version.name] = version
        return _judge(workspace, chosen)
    if not (verdict := saved_verdict.read(workspace)):
        verdict = _judge(workspace, chosen)
        saved_verdict.write(workspace, verdict, rests_on)
    return verdict


def _judge(workspace: Workspace, chosen: dict[str, Version | None]) -> Document:
    from prowl.operations.trust import checks, evidence  # These load torch, which a saved verdict doesn't need.
    from world_model.threads import one_thread

    if not (world := chosen[WORLD_MODEL]):
        return checks.verdict([checks.Check("evidence", "No world model has been trained yet.", checks.DOUBTFUL)])
    with one_thread():
        found = evidence.gather(workspace, world, chosen[AGENTS])
        verdict = checks.verdict(checks.run_all(found), world.ref)
    return verdict | {"test": found.test, "played": evidence.worst_first(found.played)}
