"""The stages, in order. Dagster, the command line and the console all read this list.

    once:        captures -> base_world_model -> base_agents
    each cycle:  failure_set -> world_model -> agents -> evaluation -> promotion
    afterwards:  renderer, test_report

The stage NAME of GROUP is the function `prowl.stages.GROUP.NAME`.
"""

from dataclasses import dataclass

from prowl.workspace import results


@dataclass(frozen=True)
class StageSpec:
    """A stage's `checks` are the Dagster asset checks that are read off its result."""

    group: str
    result: type[results.Result]
    description: str
    checks: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.result.stage


BASE = (
    StageSpec(
        "base", results.CapturesResult, "Imported recordings, and plain play in the reference: the passive data."
    ),
    StageSpec(
        "base", results.BaseWorldModelResult, "The simulation model, trained on the captures.", ("beats_no_change",)
    ),
    StageSpec("base", results.BaseAgentsResult, "The first agents, trained in the base model.", ("beats_random",)),
)
CYCLE = (
    StageSpec(
        "cycle", results.FailureSetResult, "Real episodes that the learned world mispredicts.", ("not_thrashing",)
    ),
    StageSpec(
        "cycle",
        results.WorldModelResult,
        "Fine-tuned by DeepSpeed on the PAT buffer and ordinary data.",
        ("not_regressed",),
    ),
    StageSpec("cycle", results.AgentsResult, "RLlib self-play in the newest world that didn't regress."),
    StageSpec(
        "cycle",
        results.EvaluationResult,
        "The candidates against the champions, by the promotion rules.",
        ("better_overall", "keeps_captures", "keeps_pinned", "beats_champion", "holds_against_fixed", "beats_baseline"),
    ),
    StageSpec("cycle", results.PromotionResult, "Moves the champion aliases to the candidates that passed."),
)
RENDERER = StageSpec(
    "render",
    results.RendererResult,
    "Generates frames from the state. A cycle trains it if renderer.enabled is set.",
    ("sharp_enough",),
)
TEST_REPORT = StageSpec("report", results.TestReportResult, "The champions on test episodes, which steer nothing.")

BY_NAME = {stage.name: stage for stage in (*BASE, *CYCLE, RENDERER, TEST_REPORT)}
STAGES = tuple(stage.name for stage in (*BASE, *CYCLE))  # Each of these needs the one before it.


def stages_until(last: str) -> tuple[str, ...]:
    """Returns the names of the stages up to and including `last`."""
    return STAGES[: STAGES.index(last) + 1]


def stage_before(name: str) -> str | None:
    """Returns the name of the stage that must finish before this one, if there is one."""
    earlier = stages_until(name)[:-1] if name in STAGES else STAGES
    return earlier[-1] if earlier else None
