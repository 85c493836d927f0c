"""What the closing summary says about agents that have stopped improving."""

import pytest

from prowl.operations.stalling import stall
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
    assert stall(evaluations) is None


@pytest.mark.parametrize(
    ("evaluations", "cause", "advice"),
    [
        (run([10, 20, 19, 20, 18, 19], [10, 22, 27, 28, 29, 29]), "They earn 28.7 in imagination, and 19", "explain"),
        (run([0, 0, 0], [0.1, 0.1, 0.1]), "not found the reward", "policies.captures"),
        (run([20, 20, 20, 20], [5, 5, 5, 5]), "underrates", "explain"),
        (run([-200, 20, 90, 80, 88, 85, 84, 86]), "no cause", "agents.steps"),
        (run([10, 20, 19, 20, 18, 19], [10, 22, 19, 20, 18, 45]), "no cause", "agents.steps"),
        (run([5, 5, 5], agents="failed", world_model="failed", whole=False), "worse", "finetune.learning_rate"),
        (run([5, 5, 5], [9, 9, 9], agents="inconclusive", whole=False, episodes=3), "Promotion couldn't", "evaluate"),
    ],
)
def test_a_stall_gets_its_cause_from_the_runs_own_numbers(evaluations, cause, advice):
    found = stall(evaluations)
    assert "stopped improving" in found["finding"] and cause in found["cause"] and advice in found["advice"]


def test_a_higher_return_that_still_counts_as_a_stall_is_explained():
    found = stall(run([-344, -119, -233, -0.4, -10.5, -134]))
    assert "too small a gain to tell from noise" in found["finding"]


def test_recordings_are_blamed_only_where_there_is_no_simulator():
    unfinished = run([None, None], [4, 4], agents="inconclusive", whole=False, episodes=0)
    assert stall(unfinished) is None
    assert "No real episode has tested them" in stall(unfinished, offline=True)["cause"]
