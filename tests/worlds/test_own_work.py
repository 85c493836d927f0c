"""A user's RLlib environment, policies and checkpoints, and `prowl check`."""

import numpy as np
import pytest
from harness import SUPPORT, prowl_json, reference, runtime
from own_work import Race
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from prowl import load_agents
from prowl.config.reading import read_overrides
from prowl.errors import ReferenceFault
from prowl.operations import checking
from prowl.operations.status import status
from prowl.stages import report, sequence
from prowl.workspace import cycles, open_workspace, preparing
from prowl.worlds.playing.policies import OwnPlayer, try_out
from prowl.worlds.playing.recording import record


def play(opened, policy, seed=0):
    return record(opened, OwnPlayer(opened, policy), seed, 100, lambda: None)


class Hasty:
    def begin(self, seed):
        pass

    def act(self, frame):
        return {name: int(name == "hare") for name in frame.observations}


@pytest.mark.parametrize("name", ["own_work:Race", "own_work:creator"])
def test_an_rllib_environment_is_a_reference(name):
    with reference(name, kwargs={"limit": 6}) as opened:
        episode = record(opened, Hasty(), 0, 100, lambda: None)
    assert len(episode) == 6 and episode.rewards.sum(0).tolist() == [4, 0]
    assert np.argwhere(episode.terminated).tolist() == [[3, 0]] and np.argwhere(episode.truncated).tolist() == [[5, 1]]
    with pytest.raises(ReferenceFault, match="turn-based"), reference(name, kwargs={"turns": True}) as opened:
        record(opened, Hasty(), 0, 100, lambda: None)


@pytest.mark.parametrize("name", ["one", "joint", "by_agent", "Stateful"])
def test_each_form_of_callable_plays(name):
    with reference("toy_worlds:Homing") as opened:
        assert np.abs(play(opened, f"own_policies:{name}").values[-1]).max() < 0.125


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("own_policies:broken", "Policy 'own_policies:broken' failed in choosing actions: ZeroDivisionError"),
        ("own_policies:wild", "outside its Discrete"),
        ("own_policies:absent", "has no 'absent'"),
        ("no/such/folder", "neither module:callable nor the folder"),
        (str(SUPPORT), "isn't a checkpoint"),
    ],
)
def test_a_bad_policy_is_named(name, message):
    with pytest.raises(ReferenceFault, match=message), reference("toy_worlds:Homing") as opened:
        try_out(opened, name)


@pytest.mark.parametrize("joint", [True, False])
def test_a_checkpoint_acts_as_its_algorithm_does(joint, tmp_path, ray_session):
    """With its own mapping, observation filter and recurrent state."""
    config = PPOConfig().rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8], use_lstm=True, lstm_cell_size=8))
    config.env_runners(
        num_env_runners=0, env_to_module_connector=lambda *_, **__: MeanStdFilter(multi_agent=joint, update_stats=False)
    )
    config.environment(Race if joint else "Pendulum-v1").debugging(log_sys_usage=False)
    if joint:
        config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: "ab"[agent == "hare"])
    algorithm = config.build_algo()
    try:
        algorithm.save_to_path(tmp_path)
        algorithm.env_runner_group.sync_weights(from_worker_or_learner_group=algorithm.learner_group)
        (theirs,) = algorithm.env_runner.sample(num_episodes=1, explore=False)
    finally:
        algorithm.stop()
    episodes = theirs.agent_episodes if joint else {"agent_0": theirs}
    with reference("own_work:Race" if joint else "Pendulum-v1") as opened:
        try_out(opened, str(tmp_path))
        policy = opened.policies[str(tmp_path)]
        policy.reset(0)
        for step in range(min(9, len(theirs))):
            seen = {name: episode.get_observations(step) for name, episode in episodes.items() if step < len(episode)}
            for name, action in policy.act(seen, {}).items():
                assert action == pytest.approx(episodes[name].get_actions(step) * (1 if joint else 2), abs=1e-4)
        assert len(play(opened, str(tmp_path))) > 3
        if not joint:
            assert try_out(opened, str(tmp_path / "learner_group/learner/rl_module/default_policy")) == ["agent_0"]


def test_a_policy_records_the_captures_and_stands_as_the_baseline(tmp_path, ray_session):
    own = [f"policies.{role}=own_policies:joint" for role in ("captures", "baseline")]
    with runtime(
        tmp_path, "world.name=toy_worlds:Homing", *own, "promotion.require_baseline=true", "budget.per_cycle=2000"
    ) as opened:
        sequence.run_all(opened)
        tested, found = report.test_report(opened, 1), cycles.result_of(opened.workspace, 1, "evaluation")
        assert all(
            episode.source == "policy" and np.abs(episode.values[-1]).max() < 0.125
            for episode in opened.episodes.captures()
        )
    assert tested.baseline_return["all"] > tested.real_return["all"]
    assert {finding["rule"]: finding["verdict"] for finding in found["agents_findings"]}["beats_baseline"] == "failed"
    assert found["verdicts"]["agents"] == "failed"


def test_agents_practise_against_a_users_opponent_and_meet_it(tmp_path, ray_session):
    world = [
        "world.name=classic/rps-v2",
        "world.teams={first: player_0, second: player_1}",
        "agents.league_share=1",
        "finetune.base_steps=150",
    ]
    with runtime(
        tmp_path, *world, "policies.opponent=own_policies:rock", "agents.base_steps=40000", "budget.per_cycle=1500"
    ) as opened:
        sequence.run_all(opened)
        met = [episode for episode in opened.episodes.read(cycle=1) if episode.source == "candidate against fixed"]
        assert met and all((episode.actions == 0).all(0).any() for episode in met)
        team = load_agents("agents@v1", tmp_path)
        actions = [team.act(opened.reference.reset(0).observations)["player_0"] for _ in range(50)]
    assert actions.count(1) > 40  # paper


def test_check_reports_a_reference_and_makes_no_workspace(tmp_path):
    workspace, tally = tmp_path / "workspace", tmp_path / "tally"
    found = prowl_json(
        workspace, "check", "world.name=toy_worlds:Homing", "budget.real_steps=5000", TOY_TALLY=str(tally)
    )
    assert (
        found["kinds"][0]["actions"] == "Discrete(3, start=-1)" and found["repeats_by_seed"] and not found["warnings"]
    )
    assert (found["max_steps"], found["run"]["real_steps"]) == (12, 5000) and found["run"]["seconds"] > 0
    assert found["real_steps_taken"] == len(tally.read_text()) <= 200 and not workspace.exists()


def test_check_notices_an_ignored_seed_and_counts_its_steps(tmp_path):
    with runtime(tmp_path, "world.name=toy_worlds:Endless"):
        pass
    found = checking.check(
        tmp_path, preparing.choose(tmp_path, None, read_overrides([])).resolve(), 50, lambda *_: None
    )
    assert not found["repeats_by_seed"] and "doesn't repeat by seed" in found["warnings"][0]
    with open_workspace(tmp_path) as opened:
        assert status(opened)["real_steps"]["test"] == found["real_steps_taken"] == 50
