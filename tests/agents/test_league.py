import subprocess
import sys

import numpy as np
import pytest
import torch
from harness import SUPPORT, captures, league_logits, learned, runtime
from lessons import ppo as algorithm

from agents import league
from agents.league import Member
from agents.policies.entity_encoder import ListingAttention
from agents.settings import AgentsConfig
from agents.team import Team, TeamSettings
from prowl.operations import decisions
from prowl.stages.sequence import run_all
from prowl.training.self_play import league_after
from prowl.workspace import cycles, models
from world_model.simulation.checkpoint import pack

TEAMS = {"left": ["walker_0"], "right": ["walker_1"]}


@pytest.fixture(scope="module")
def rivals():
    return learned(*captures("toy_worlds:Homing", 40, teams=TEAMS), steps=100)


def always(world, action):
    team = Team(world.model.spec, TeamSettings(8, 1.0))
    for network in team.networks:
        network.actor[-1].bias.data[action] = 50
    return team


def test_hard_members_are_played_more_and_rate_the_winner_higher():
    hard, easy = league.chances([Member(1, 1000, win_share=0.2), Member(2, 1000, win_share=1.0)])
    assert hard > 5 * easy > 0
    assert league.rating([Member(1, 1200, 0.5)]) == 1200
    assert league.rating([Member(1, 1000, 10 / 11)]) == pytest.approx(1400)


def test_a_full_league_drops_its_easiest_member_but_never_the_first():
    members = [Member(number, 1000, {1: 1.0, 4: 0.9}.get(number, 0.6)) for number in range(1, league.MAX_MEMBERS + 1)]
    assert [each.version for each in league.admitted(members, 9, 1100)] == [1, 2, 3, 5, 6, 7, 8, 9]


def test_a_match_is_won_by_the_better_team_from_both_sides(rivals):
    stays, wanders_off = always(rivals, 1), always(rivals, 0)
    assert league.imagined_win_share(rivals, stays, wanders_off, seed=0) == 1
    assert league.imagined_win_share(rivals, wanders_off, stays, seed=0) == 0


def test_frozen_members_play_but_never_change_or_teach(rivals, ray_session):
    learner, frozen = always(rivals, 1), always(rivals, 0).to_checkpoint()
    settings = AgentsConfig(width=8, seats=64, horizon=5, minibatch_size=64)
    with algorithm(learner, rivals, settings, 1000, league=[(frozen, 1.0)]) as ppo:
        ppo.train()
        for columns in ppo.samples[0].columns.values():
            assert set(columns["actions"].tolist()) == {1}
            assert 22 * 5 < len(columns["actions"]) <= 24 * 5  # Of 32 worlds, the member has this seat in 8.
        assert pack(torch.nn.ModuleList(ppo.env_runner.league[0]).state_dict()) == frozen.files["weights"]


def test_the_league_grows_across_cycles_and_restores_in_a_new_process(tmp_path, ray_session):
    arena = ["world.name=arena", "world.kwargs={heroes: 1, monsters: 3, max_cycles: 15}", "cycles=2"]
    arena.append("budget.per_cycle=1400")
    with runtime(tmp_path, *arena) as opened:
        run_all(opened)
        members = league_after(models.find(opened.workspace, "agents@latest"))
        assert [each.version for each in members] == [1, 2, 3]
        assert {each.source for each in opened.episodes.read(purpose="captures")} == {"scripted"}
        findings = cycles.result_of(opened.workspace, 2, "evaluation")["agents_findings"]
        assert [(each["rule"], each["pairs"] >= 3) for each in findings] == [
            ("beats_champion", True),
            ("holds_against_fixed", True),
        ]
        if models.find(opened.workspace, "agents@champion").version == 1:
            decisions.promote(opened.workspace, "agents@v3", force=True, reason="to roll back")
        restored = decisions.roll_back(opened.workspace, "agents")["version"]
        assert league_after(models.find(opened.workspace, "agents@latest"))[-1].version == restored

    script = f"import harness; print(harness.league_logits({str(tmp_path)!r}, 'agents@v3'))"
    elsewhere = subprocess.run([sys.executable, "-c", script], cwd=SUPPORT, capture_output=True, text=True, check=True)
    assert elsewhere.stdout.strip() == str(league_logits(tmp_path, "agents@v3"))


def test_a_policy_takes_any_number_of_entities_in_any_order():
    spec, _ = captures("arena", 1, kwargs={"max_cycles": 1})
    listing = spec.roles[0].listings[0]
    attention, rows = (
        ListingAttention(listing),
        torch.rand(1, 3, listing.row_width).index_fill(-1, torch.tensor(0), 1.0),
    )
    padded = torch.cat([rows.flip(1), torch.zeros(1, 20, listing.row_width)], 1)
    torch.testing.assert_close(attention(padded), attention(rows))
    assert not torch.allclose(attention(rows[:, :2]), attention(rows))
    assert not attention(torch.zeros(1, 4, listing.row_width)).any()


def test_agents_remember_their_last_view_until_reset():
    spec, _ = captures("arena", 1, kwargs={"max_cycles": 1})
    team, space = Team(spec, TeamSettings(16, 1.0)), spec.roles[0].observations.to_gymnasium()
    seen = []
    team.networks[0].encoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].numpy()))
    first, second = space.sample(), space.sample()
    team.act({"hero_0": first})
    team.act({"hero_0": second})
    team.reset()
    team.act({"hero_0": second})
    remembered = slice(spec.roles[0].observations.width, None)
    np.testing.assert_array_equal(seen[1][0, remembered], seen[0][0, remembered])
    assert not np.array_equal(seen[2][0, remembered], seen[1][0, remembered])
