"""Agents' memories are the same in real play, in imagination and in live play, wherever they begin."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import reference, runtime
from untrained import DENSE, random_world, recorded, shake

from agents.imagination import Imagination
from agents.recollection import Memories
from agents.settings import PPO, VALUE_GRADIENTS
from agents.team import Team, TeamSettings
from benchmarks.memory.command import measure
from prowl.stages import sequence
from prowl.web.play.game import Game
from prowl.web.play.game_models import GameModels
from prowl.worlds.arena import pieces
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import record
from world_model.data.timeline import Timeline

CUE = "benchmarks.memory.cue:Cue"
KINDS = [
    (CUE, TeamSettings(16, 1.0, VALUE_GRADIENTS, memory=4)),
    ("toy_worlds:Shifts", TeamSettings(16, 1.0, PPO, memory=3)),
    ("arena", TeamSettings(16, 1.0, PPO, memory=4, trail=True)),
]


def shaken_team(name, settings):
    spec, episodes = recorded(name, 2)
    team, timeline = Team(spec, settings), Timeline(replace(spec, history=1), episodes)
    team.calibrate(timeline.states(timeline.transitions))
    shake(torch.nn.ModuleList(team.networks), 0.3)
    return Team.from_checkpoint(team.to_checkpoint())


@pytest.mark.parametrize(("name", "settings"), KINDS)
def test_a_start_is_warmed_up_to_the_memory_that_the_team_had_there(name, settings):
    team = shaken_team(name, settings)
    with reference(name) as opened:
        record(opened, TeamPlayer(team), 1, 3, lambda: None)  # The next reset must forget this.
        episode = record(opened, TeamPlayer(team), 0, 6, lambda: None)
    timeline = Timeline(team.spec, [episode])
    last = timeline.states(torch.tensor([len(episode)]))
    warmed = Memories.from_episodes(team, last, [*recorded(name, 2)[1], episode])
    for role, memory_BGM in zip(team.spec.roles, warmed.by_role, strict=True):
        for slot, memory_M in zip(role.slots, memory_BGM[0], strict=True):
            if episode.alive[-1, slot]:
                had_M = team._memories.get(team.spec.entities[slot].name, torch.zeros_like(memory_M))
                torch.testing.assert_close(memory_M, had_M)
    assert any(memory.any() for memory in warmed.by_role)


def test_live_play_remembers_as_imagination_does():
    world, team = random_world(CUE, DENSE, scale=0.02), shaken_team(CUE, KINDS[0][1])
    game = Game(GameModels({}, world, team, None), 8, 8, torch.Generator())
    rollout = Imagination(world.model).play(team.networks, game.state, 8, torch.Generator(), explore=False)
    for step in range(8):
        game.tick({})
        remembered_M = rollout.decisions[0].inputs_TBGO[step + 1, 0, 0, 3 : 3 + team.networks[0].memory.width]
        torch.testing.assert_close(game._memories.by_role[0][0, 0], remembered_M)
    assert remembered_M.any()


def test_a_trail_learns_where_each_action_leads_and_counts_a_failed_move():
    spec, episodes = recorded("arena", 2)
    team, timeline = Team(spec, KINDS[2][1]), Timeline(replace(spec, history=1), episodes)
    team.calibrate(timeline.states(timeline.transitions))
    trail, right = team.networks[1].memory, pieces.MOVE + 1
    assert trail.move_KD.tolist() == [[0, 0], *map(list, pieces.DIRECTIONS), *[[0, 0]] * 5]

    seen_O, memory_M = torch.ones(spec.roles[1].observations.width), torch.zeros(trail.width)
    for _ in range(3):
        memory_M = trail.after(memory_M, seen_O, torch.tensor([float(right)]))
    odds_K = trail.steer(torch.zeros(pieces.ACTIONS), trail.inputs(memory_M, seen_O)).softmax(-1).detach()
    assert odds_K[right] < 0.25 * odds_K[pieces.MOVE]
    np.testing.assert_allclose(odds_K[pieces.MOVE : pieces.SWING].sum(), 0.4, atol=1e-5)


def test_with_no_setting_a_run_finds_the_cue_and_its_agents_use_it(tmp_path, ray_session):
    longer = ["budget.per_cycle=3600", "finetune.base_steps=400", "agents.base_steps=25000", "test.episodes=0"]
    with runtime(tmp_path, f"world.name={CUE}", *longer) as opened:
        sequence.run_base(opened)
        figures = measure(opened, 40)
    assert figures["model_memory"] == figures["agents_memory"] > 10
    assert figures["outcome_right"] > 0.9 and figures["agents_right"] > 0.9
