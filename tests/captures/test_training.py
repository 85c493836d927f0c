"""Training on imported captures, with and without a reference."""

import json

import dagster as dg
import gymnasium
import minari
import numpy as np
import pandas
import pytest
from harness import captures, reference, runtime
from minari.data_collector import EpisodeBuffer
from recordings import SPEC, bring, quietly, rows, saved, stored

from pipelines.automation import new_captures
from prowl import load_agents, load_world
from prowl.captures import importing
from prowl.captures.exporting import export_captures, write_captures
from prowl.captures.minari_source import MinariSource
from prowl.captures.schema import Schema
from prowl.config.reading import read_overrides
from prowl.errors import BadCaptures, ConfigError
from prowl.operations import failure_sets, running, suspects
from prowl.operations.maintenance.pruning import gc
from prowl.operations.maintenance.verifying import verify
from prowl.operations.status import status
from prowl.stages import base, sequence
from prowl.workspace import cycles, ledger, models
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import record

HOMING = "world.name=toy_worlds:Homing"


def exported(path, name, count):
    world, episodes = captures(name, count)
    return write_captures(path, Schema.of(world), episodes)[0], episodes


def real_play(workspace, name):
    with reference(name) as opened:
        player = TeamPlayer(load_agents("agents@latest", workspace))
        return [record(opened, player, seed, 100, quietly) for seed in range(1000, 1020)]


def test_offline_cycles_learn_and_claim_nothing_real(tmp_path, monkeypatch, ray_session):
    monkeypatch.setenv("PROWL_WORKSPACE", str(workspace := tmp_path / "workspace"))
    file, recorded = exported(tmp_path / "log.csv", "toy_worlds:Homing", 120)
    assert bring(workspace, file)["world"] == "captures"
    effort = ("finetune.base_steps=100", "agents.base_steps=15000", "mining.min_regret=0", "seed=3")
    with runtime(workspace, *effort) as opened:
        running.run_cycles(opened, print, print)
        report, found = status(opened.workspace), failure_sets.show(opened.workspace, 1)["failures"]
        assert opened.config.model.width == 32  # the import left the sizes to the first run
        assert (report["real_steps"]["budgeted"], report["test"], report["has_reference"]) == (0, None, False)
        assert all(
            each["real_return"] is None and each["imagined_return"] for each in (report["base"], *report["cycles"])
        )
        rules = [each["rule"] for each in models.show(opened.workspace, "agents@v2")["judgements"][0]["findings"]]
        assert rules == ["beats_champion_in_imagination"]
        assert found and {each["finder"] for each in found} == {"recording"}
        np.testing.assert_array_equal(
            opened.episodes.one(found[0]["episode"]).values, recorded[found[0]["episode"]].values
        )

        listed = suspects.listing(opened.workspace)
        suspects.export(opened.workspace, None, tmp_path / "next.csv")
        first = pandas.read_csv(tmp_path / "next.csv").iloc[0]
        assert {each["status"] for each in listed} == {first["status"]} == {"unconfirmed"}
        start = recorded[listed[0]["from_episode"]].values[listed[0]["from_step"], 0, 0]
        assert first["observation"] == pytest.approx(start)

        more = write_captures(tmp_path / "more.csv", Schema.of(opened.spec), captures("toy_worlds:Homing", 140)[1])[0]
        assert bring(workspace, more)["episodes"] == 20  # while the run holds the workspace
    played = np.mean([each.mean_return() for each in real_play(workspace, "toy_worlds:Homing")])
    assert played > np.mean([each.mean_return() for each in recorded]) / 2

    with dg.instance_for_test() as instance:
        assert isinstance(new_captures(dg.build_sensor_context(instance)), dg.RunRequest)
        with runtime(workspace, *effort, "cycles=2") as opened:
            sequence.run_all(opened)
            assert cycles.result_of(opened.workspace, 2, "failure_set")["imported_steps"] == 240
            gc(opened.workspace, apply=True)
            assert verify(opened.workspace, quietly)["ok"]
        assert "No new captures" in new_captures(dg.build_sensor_context(instance)).skip_message


def test_the_penalty_keeps_agents_near_the_recordings(tmp_path, ray_session):
    file, farthest = exported(tmp_path / "log.csv", "toy_worlds:Ledge", 100)[0], {}
    for penalty in (0, 1):
        bring(workspace := tmp_path / str(penalty), file)
        with runtime(
            workspace, f"captures.penalty={penalty}", "finetune.base_steps=200", "agents.base_steps=130000"
        ) as opened:
            sequence.run_base(opened)
        farthest[penalty] = np.mean([each.values.max() for each in real_play(workspace, "toy_worlds:Ledge")])
    assert farthest[0] > 3.5 and 0.5 < farthest[1] < 2.5


@pytest.mark.parametrize("lack", ["actions or rewards", "rewards"])
def test_logs_without_actions_or_rewards_train_a_world_model(lack, tmp_path):
    spec = SPEC.partition("actions" if "actions" in lack else "reward")[0]
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows(60, 8), spec))
    with runtime(workspace) as opened:
        running.run_cycles(opened, print, print)
        (cycle,) = status(opened.workspace)["cycles"]
        assert {each["name"] for each in models.listing(opened.workspace)} == {"world_model"}
        assert bring(workspace, export_captures(opened.workspace, tmp_path / "out.csv", quietly)[0])["skipped"] == 60
    assert cycle["state"] == "complete" and f"no {lack}," in cycle["skipped"]
    env = load_world(workspace=workspace, compiled=False)
    env.reset(seed=0)
    assert env.step(dict.fromkeys(env.agents, 0))[0]["Zoë"][1] == pytest.approx(9.5, abs=0.05)  # the energy


@pytest.mark.parametrize(("mode", "collected"), [("add", 200), ("replace", 0)])
def test_with_a_reference_imports_cost_no_budget(mode, collected, tmp_path, ray_session):
    table = [row[:4] + row[5:] for row in rows(30, 12, players=("walker_1", "walker_0"))]
    file = saved(tmp_path / "log.csv", table, SPEC.replace("  energy: energy left\n", ""))
    bring(workspace := tmp_path / "workspace", file, HOMING, f"captures.imported={mode}")
    with runtime(workspace) as opened:
        sequence.run_all(opened)
        by_purpose = status(opened.workspace)["real_steps"]["by_purpose"]
        assert by_purpose.get("captures", 0) == collected and 540 < ledger.spent(opened.workspace) <= 600
        first = opened.episodes.captures()[0]
        assert first.label == "m0-0" and first.values[0, 1, 0] == np.float32(table[1][3])
        assert np.allclose(np.diff(first.values[..., 0], axis=0), (first.actions[..., 0] - 1) / 4, atol=0.011)
        assert (
            bring(workspace, export_captures(opened.workspace, tmp_path / "all.csv", quietly, True)[0])["episodes"] == 0
        )


def test_captures_and_a_reference_that_dont_fit_are_refused(tmp_path):
    with pytest.raises(BadCaptures, match="has the property 'observation' with 1 columns"):
        bring(tmp_path / "first", saved(tmp_path / "log.csv", rows(players=("walker_0", "walker_1"))), HOMING)
    bring(tmp_path / "second", tmp_path / "log.csv")
    for workspace, setting, message in (
        ("second", HOMING, "weren't imported for world"),
        ("third", "world.name=captures", "first bring some captures"),
    ):
        with pytest.raises(ConfigError, match=message), runtime(tmp_path / workspace, setting):
            pass


def test_training_loads_a_bounded_sample_of_a_large_import(tmp_path, monkeypatch):
    monkeypatch.setattr("world_model.data.episode._BATCH_BYTES", 100_000)
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows(2500, 2)))
    with runtime(workspace, "finetune.megabytes=1") as opened:
        assert base.captures(opened, 0).episodes == 2500
        samples = [{each.id for each in opened.episodes.training_sample(seed)} for seed in range(12)]
        held_out = {each.id for each in opened.episodes.recent_validation()}
    assert max(map(len, samples)) < 750 and len(set.union(*samples)) > 2000
    assert held_out and not held_out & set.union(*samples)


@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_a_minari_dataset(form, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episodes = captures("CartPole-v1", 3)[1]
    buffers = [
        EpisodeBuffer(
            observations=each.values[:, 0],
            actions=each.actions[:, 0, 0].astype(int),
            rewards=each.rewards[:, 0],
            terminations=each.terminated[:, 0],
            truncations=each.truncated[:, 0],
        )
        for each in episodes
    ]
    minari.create_dataset_from_buffers("poles/random-v0", buffers, env=gymnasium.make("CartPole-v1"), data_format=form)
    workspace, added = tmp_path / "workspace", []
    for name in ("minari:poles/random-v0", str(tmp_path / "minari/poles/random-v0")):
        choices = importing.choose(workspace, None, read_overrides(["store.url=folder", "world.name=CartPole-v1"]))
        added.append(
            importing.import_captures(workspace, choices, MinariSource(name, quietly), quietly, quietly)["episodes"]
        )
    assert added == [3, 0]
    assert list(map(importing.fingerprint, stored(workspace))) == list(map(importing.fingerprint, episodes))


def minari_folder(tmp_path, monkeypatch, action_space, actions, form="hdf5"):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ends = {"rewards": [0, 1], "terminations": [False, True], "truncations": [False, False]}
    buffer = EpisodeBuffer(observations=np.zeros((3, 1), np.float32), actions=actions, **ends)
    spaces = {"observation_space": gymnasium.spaces.Box(-1, 1), "action_space": action_space}
    minari.create_dataset_from_buffers("parts-v0", [buffer], data_format=form, **spaces)
    return tmp_path / "parts-v0"


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_minari_actions_may_have_parts(form, tmp_path, monkeypatch):
    spaces = gymnasium.spaces
    space = spaces.Dict(aim=spaces.Box(-1, 1), keys=spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]))
    actions = {"aim": np.float32([[0.5], [-0.25]]), "keys": (np.array([2, 0]), np.array([0, 1]))}
    source = MinariSource(str(minari_folder(tmp_path, monkeypatch, space, actions, form)), quietly)
    (episode,) = source.episodes(source.schema())
    assert episode.actions[:, 0].tolist() == [[0.5, 2, 0], [-0.25, 0, 1]]


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
@pytest.mark.parametrize("missing", ["observation_space", "action_space"])
def test_a_minari_dataset_never_builds_the_environment_that_it_names(missing, tmp_path, monkeypatch):
    folder = minari_folder(tmp_path, monkeypatch, gymnasium.spaces.Discrete(2), np.array([0, 1]))
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    metadata["env_spec"] = gymnasium.spec("CartPole-v1").to_json()
    monkeypatch.setattr(gymnasium, "make", lambda *_: pytest.fail("The environment was built."))
    file.write_text(json.dumps(metadata))
    MinariSource(str(folder), quietly)
    file.write_text(json.dumps({key: value for key, value in metadata.items() if key != missing}))
    for name in (str(folder), "minari:parts-v0"):
        with pytest.raises(BadCaptures, match=f"has no {missing}"):
            MinariSource(name, quietly)
