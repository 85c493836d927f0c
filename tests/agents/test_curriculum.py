from dataclasses import replace

import pytest
import torch
from agents.learners.curriculum import Curriculum
from harness import captures, learned

from agents.imagination import Imagination
from agents.learners.selfplay import algorithm
from agents.settings import AgentsConfig
from agents.team import Team, TeamSettings
from world_model.data.state import ALIVE, TRUNCATED
from world_model.simulation.checkpoint import Gate


@pytest.fixture(scope="module")
def echo():
    """Its first observed number is the step."""
    return learned(*captures("toy_worlds:Echo", 20), steps=0)


def test_starts_are_drawn_by_potential_and_never_from_quarantine():
    reset, open_ = torch.arange(100) < 10, torch.arange(100) % 2 == 0
    curriculum = Curriculum(reset, open_, reset_share=0.0, ranked_share=0.8)
    curriculum.record(torch.arange(100), torch.arange(100.0))
    counts = curriculum.draw(20_000, torch.Generator().manual_seed(0)).bincount(minlength=100)
    assert counts[~open_].sum() == 0 and counts[open_].min() > 0
    assert counts[98] > 4 * counts[0]


def test_practice_goes_on_when_every_reset_is_quarantined():
    reset = torch.arange(4) < 2
    assert set(Curriculum(reset, ~reset, 1.0, 0.0).draw(50, torch.Generator()).tolist()) == {2, 3}


def test_an_imagined_episode_is_truncated_before_its_first_unsure_step(echo):
    team = Team(echo.model.spec, TeamSettings(8, 1.0))
    rollout = Imagination(echo.model).play(team.networks, echo.resets[:2], 4, torch.Generator(), uncertainty=True)
    doubts = torch.tensor([[0, 0, 9, 0], [0, 0, 0, 0]]).T[..., None]
    steps = [replace(step, disagreement_BN=doubt) for step, doubt in zip(rollout.steps, doubts, strict=True)]
    status = replace(rollout, steps=steps).status_while_sure(1.0)
    assert status[..., 0].T.tolist() == [[ALIVE] * 2 + [TRUNCATED] * 3, [ALIVE] * 5]


def test_the_runner_heeds_the_worlds_gate(echo, ray_session):
    steps = echo.starts.step_B
    gated = replace(echo, gate=Gate(steps * 0, steps * 0.0, open_B=steps == 2, unsure=torch.tensor(-1.0)))
    team, settings = Team(echo.model.spec, TeamSettings(8, 1.0)), AgentsConfig(width=8, seats=16, horizon=3)
    with algorithm(team, gated.to_checkpoint(), settings, 100, seed=0) as ppo:
        (columns,) = ppo.env_runner.sample().columns.values()
    assert columns["obs"][:, 0].tolist() == [2] * 16
