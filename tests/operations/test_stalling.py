"""What the closing summary says about agents that have stopped improving."""

import pytest
from harness import runtime
from rich.console import Console

from prowl.cli.summary import show_status
from prowl.operations.stalling import stall
from prowl.operations.status import status
from prowl.stages.sequence import run_all
from prowl.workspace.results import EvaluationResult


def run(real, imagined=None, agents="passed", world_model="passed", whole=True, episodes=5):
    return [
        EvaluationResult(
            verdicts={"agents": agents, "world_model": world_model},
            real_return=None if own is None else {"all": own},
            imagined_return={"all": dreamt},
            returns={str(version): [own]} if whole else {},
            episodes=episodes,
            episode_limit=1000,
        )
        for version, (own, dreamt) in enumerate(zip(real, imagined or real, strict=True), 2)
    ]


@pytest.mark.parametrize(
    "evaluations",
    [
        run([]),
        run([5, 5]),
        run([10, 20, 30, 40, 50, 60, 70, 80]),
        run([-900, -880, -910, -890, -900, -200]),
        run([0, 14, 17, 33, 38, 55, 58, 73], agents="inconclusive"),
        run([5, 5, 5], whole=False),
    ],
)
def test_agents_that_improve_or_have_had_no_time_to_are_left_alone(evaluations):
    assert stall(evaluations, dense=True) is None


@pytest.mark.parametrize(
    ("evaluations", "cause", "advice"),
    [
        (run([10, 20, 19, 20, 18, 19], [10, 22, 27, 28, 29, 29]), "They earn 29 in imagination, and 18.5", "explain"),
        (run([0, 0, 0], [0.1, 0.1, 0.1]), "not found the reward", "policies.captures"),
        (run([20, 20, 20, 20], [5, 5, 5, 5]), "held back", "explain"),
        (run([-900, -300, -150, -160, -148, -155, -158, -151]), "either solved the task", "agents.novelty"),
        (run([22.2, 22.2, 18.9, 18.3, 22.6, 22.3, 22.4]), "either solved the task", "agents.steps"),
        (run([10, 50, 90, 91, 40, 35]), "unstable", "agents.learning_rate"),
        (run([5, 5, 5], agents="failed", world_model="failed", whole=False), "worse", "finetune.learning_rate"),
        (run([5, 5, 5], agents="inconclusive", whole=False, episodes=3), "only 6 evaluation episodes", "evaluate"),
        (run([None, None], [4, 4], agents="inconclusive", whole=False, episodes=0), "recordings", "suspects list"),
    ],
)
def test_a_stall_gets_its_cause_from_the_runs_own_numbers(evaluations, cause, advice):
    found = stall(evaluations, dense=True)
    assert "stopped improving" in found["finding"] and cause in found["cause"] and advice in found["advice"]


def test_a_higher_return_that_still_counts_as_a_stall_is_explained():
    found = stall(run([-344, -119, -233, -0.4, -10.5, -134]), dense=True)
    assert "too small a gain to tell from noise" in found["finding"]


def test_the_summary_of_a_run_that_never_finds_a_reward_says_so(tmp_path, ray_session):
    console = Console(width=200)
    with runtime(tmp_path, "world.name=faulty_worlds:Barren", "cycles=2", "budget.per_cycle=300") as opened:
        run_all(opened)
        with console.capture() as captured:
            show_status(console, status(opened.workspace))
    finding, cause, advice = captured.get().partition("The agents have stopped improving")[2].splitlines()[:3]
    assert "last 2 cycles" in finding and "not found the reward" in cause and "agents.novelty" in advice
