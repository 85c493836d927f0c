"""Whole runs over several variants, and the worlds that they give."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from harness import runtime

import prowl
from benchmarks.faults import audit
from pipelines import metadata
from prowl.cli import output, summary
from prowl.config.reading import read_overrides
from prowl.errors import ConfigError
from prowl.operations import forking, metrics
from prowl.operations.status import status
from prowl.stages import cycle
from prowl.stages.sequence import run_all, run_base
from prowl.workspace import cycles, open_workspace
from prowl.workspace.episode_log import is_validation

pytestmark = pytest.mark.usefixtures("ray_session")


def fork(source, target, *overrides):
    with open_workspace(source) as opened:
        return forking.fork(opened, target, None, read_overrides(["budget.real_steps=600", *overrides]))


def test_mining_spends_most_on_the_variant_with_most_regret_and_reports_say_so(boat):
    with open_workspace(boat) as opened:
        found, rows = status(opened), metrics.by_cycle(opened)
        shown = metadata.of_result(opened, "test_report", 1, cycles.result_of(opened, 1, "test_report"))
    rough, *calm = (found["variants"][name] for name in ("rough", "west", "east"))
    for other in calm:
        assert rough["regret"] > 2 * other["regret"] and rough["mining_steps"] > 1.5 * other["mining_steps"] > 0
        assert other["test"]["episodes"] == 2
    assert shown["variants/rough/error"] == rough["test"]["error"]
    assert rows[1]["variants/rough/mining_steps"] == rough["mining_steps"] and rows[1]["variants/east/real_return"] < 0
    console = output.console(record=True)
    summary.show_status(console, found)
    assert any(line.split()[:2] == ["rough", str(rough["mining_steps"])] for line in console.export_text().splitlines())


@pytest.mark.parametrize(
    ("variant", "current", "start"),
    [("west", -0.3, -2), ("east", 0.3, 2), ({"like": "east", "current": 0.075, "start": 0.5}, 0.075, 2)],
)
def test_a_loaded_world_plays_the_variant_that_was_picked(boat, variant, current, start):
    env, misses = prowl.load_env("world_model@latest", boat, compiled=False), []
    env.reset(seed=0, options={"variant": variant})
    played = env.world.variant
    for _ in range(20):
        before, _ = env.reset()
        assert before.shape == (1,) and abs(before[0] - start) <= 1
        misses.append(abs(env.step(np.zeros(1, np.float32))[0][0] - 0.8 * before[0] - current))
    assert np.mean(misses) < 0.15
    env.reset(options={"variant": "rough"})
    env.reset(options={"variant": played})
    assert env.world.variant == played and env.world.state()[0, 1] == np.float32(current)
    check_env(env, skip_render_check=True)


def test_each_world_of_a_batch_keeps_its_variant_over_its_episodes(boat):
    batch = prowl.load_batch("world_model@latest", boat, worlds=90, compiled=False)
    batch.reset(seed=0)
    assert all(batch.variants.count(name) > 10 for name in ("west", "east", "rough"))
    batch.reset(options={"variant": (picked := ["west", "east", "rough"] * 30)})
    for _ in range(25):
        batch.step({"agent_0": torch.zeros(90, 1)})
    assert batch.variants == picked
    batch.reset(mask=torch.arange(90) < 2, options={"variant": "rough"})
    batch.reset()
    assert batch.variants == ["rough", "rough", *picked[2:]]
    batch.reset(options={"variant": None})
    assert batch.variants[2:] != picked[2:]

    envs = prowl.load_vector_env("world_model@latest", boat, num_envs=2, compiled=False)
    assert np.sign(envs.reset(options={"variant": ["west", "east"]})[0][:, 0]).tolist() == [-1, 1]


def test_stable_baselines_picks_with_set_options(boat):
    pytest.importorskip("stable_baselines3")
    envs = prowl.load_sb3_env("world_model@latest", boat, num_envs=8, compiled=False).unwrapped
    envs.set_options({"variant": "west"})
    assert (envs.reset() < 0).all() and (envs.reset() < 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "north"}, "no variant 'north'. Choose .*west"),
        ({"variant": {"like": "east", "current": 0.4}}, "from -0.3 to 0.3"),
        ({"variant": {"like": "east", "current": float("nan")}}, "can't be nan"),
        ({"variant": {"water": "calm"}}, "isn't a numeric argument"),
        ({"variant": ["west", "east"]}, "one for each of 1"),
        ({"current": 0.1}, "inside one option"),
    ],
)
def test_a_choice_that_the_model_cannot_serve_is_refused(boat, options, message):
    with pytest.raises(ValueError, match=message):
        prowl.load_world("world_model@latest", boat, compiled=False).reset(options=options)


def test_a_fork_adds_a_variant_and_loses_nothing_that_it_knew(boat, tmp_path):
    with pytest.raises(ConfigError, match=r"variants differ in .*variant=ice"):
        fork(boat, tmp_path / "refused", "world.variants.ice.water=frozen")
    path = tmp_path / "fork"
    assert fork(boat, path, "world.variants.flood={current: 0.6, start: 2}")["simulator"] == []
    with runtime(path, "budget.real_steps=600") as opened:
        mined = cycle.failure_set(opened, 1)
        cycle.world_model(opened, 1)
    assert not mined.changes["changed"] and mined.changes["replays"]
    assert mined.by_variant["flood"]["share"] > 0.25 and mined.by_variant["flood"]["mining_steps"]
    prowl.load_env("world_model@latest", path, compiled=False).reset(options={"variant": "flood"})


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["varied_worlds:WalkersAdapter", "none"])
def test_two_agents_get_the_same_run_from_two_workers_and_after_a_stop(tmp_path, adapter):
    settings = ["world.name=varied_worlds:Walkers", "world.variants=[wind: 0, wind: -0.5]", f"world.adapter={adapter}"]
    settings.append("world.probe_steps=0")  # A resumed run would spend those out of its evaluation.
    with runtime(tmp_path / "plain", *settings) as opened:
        run_all(opened)
        assert all(own["mining_steps"] for own in status(opened.workspace)["variants"].values())
    for work in (run_base, run_all):
        with runtime(tmp_path / "other", *settings, "world.workers=2") as opened:
            work(opened)
    assert audit.contents(tmp_path / "plain") == audit.contents(tmp_path / "other")


@pytest.mark.parametrize("count", [2, 5])
def test_a_series_plays_the_variants_evenly_and_holds_out_episodes_of_each(tmp_path, count):
    listed = f"world.variants={[{'current': number / 10} for number in range(count)]}"
    with runtime(tmp_path, "world.name=varied_worlds:Boat", listed) as opened:
        played = [opened.declared_spec.variants.of_seed(opened.seed(0, "captures", index)) for index in range(300)]
    assert all(len(set(played[first : first + count])) == count for first in range(0, 300, count))
    assert len({variant for index, variant in enumerate(played) if is_validation(index)}) == count
