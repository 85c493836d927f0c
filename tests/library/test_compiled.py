"""The compiled step, and the cache of its graphs."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space
from harness import REPOSITORY, SMALL, reference
from untrained import DENSE, random_world, recorded, shake

from agents.imagination import Imagination
from agents.team import Team, TeamSettings
from prowl.mining.search.steering import SteeringPlayer
from prowl.worlds.playing.recording import record
from world_model.data.timeline import Timeline
from world_model.envs import graph_cache, native_code, onnx_graphs
from world_model.envs.batch import WorldBatch
from world_model.envs.compiled import CompiledModule, Replayed
from world_model.envs.env import LearnedEnv
from world_model.envs.steps import CompiledServer, pays_to_compile
from world_model.envs.tensor_spaces import map_leaves
from world_model.errors import NotFinite
from world_model.simulation.server import WorldServer

OTHERS = ["mpe2.simple_tag_v4", "toy_worlds:Zoo", "toy_worlds:Masked", "toy_worlds:Shifts", "untrained:Rover"]
RARER = [pytest.param(name, SMALL, marks=pytest.mark.slow) for name in OTHERS]
REMEMBERING = [
    ("benchmarks.memory.cue:Cue", replace(DENSE, memory=3)),
    pytest.param("toy_worlds:Shifts", replace(SMALL, memory=3), marks=pytest.mark.slow),
]


@pytest.fixture(autouse=True)
def nothing_falls_back_on_torch(caplog):
    yield
    assert not [record.message for record in caplog.get_records("call") if "can't be compiled" in record.message]


def leaves(value):
    found = []
    map_leaves(lambda leaf: found.append(np.ravel(np.asarray(leaf, float))), value)
    return np.concatenate(found)


def test_the_stream_of_random_numbers_is_used_as_the_usual_sampler_uses_it():
    world, generator = random_world("arena"), torch.Generator()
    server, start, actions = WorldServer(world.model), world.starts[:3], torch.zeros(3, 20, 1)
    usual, following = server.step(start, actions, generator.manual_seed(1)), torch.rand((), generator=generator)
    stream = torch.rand(3 * server.most_draws + 1, generator=generator.manual_seed(1))
    step, _, used = server.step_with_stream(start, actions, None, stream)
    assert torch.equal(step.state.values_BNF, usual.state.values_BNF) and stream[used] == following
    assert not torch.equal(step.state.values_BNF, server.step(start, actions).state.values_BNF)


@pytest.mark.parametrize(("name", "size"), [("arena", SMALL), ("toy_worlds:Dice", DENSE), *RARER, *REMEMBERING])
def test_a_seed_gives_the_same_episode_compiled_or_not_in_every_version(name, size, monkeypatch):
    world = random_world(name, size)
    world.model.random_C.fill_(1)
    LearnedEnv(world, compiled=True)
    monkeypatch.setattr(onnx_graphs, "export", None)  # The next version has other weights, and needs no export.
    shake(world.model, 0.02)
    world.model.change_scale *= 0.9
    fast, plain = LearnedEnv(world, compiled=True), LearnedEnv(world)
    for seed in range(2):
        np.testing.assert_array_equal(leaves(fast.reset(seed)), leaves(plain.reset(seed)))
        while plain.agents and plain.shared_state.step_B < 5:
            actions = {agent: plain.action_space(agent).sample() for agent in plain.agents}
            np.testing.assert_allclose(leaves(fast.step(actions)), leaves(plain.step(actions)), rtol=1e-3, atol=1e-4)
            assert fast.agents == plain.agents
    world.model.reward_scale.fill_(torch.nan)
    (broken := LearnedEnv(world, compiled=True)).reset(seed=0)
    with pytest.raises(NotFinite):
        broken.step({agent: broken.action_space(agent).sample() for agent in broken.agents})


def assert_step_alike(fast, plain):
    for batch in (fast, plain):
        batch.max_cycles = 3
        batch.reset(seed=0)
    for _ in range(6):
        actions = {agent: batch_space(space, 11).sample() for agent, space in plain.action_spaces.items()}
        np.testing.assert_allclose(leaves(fast.step(actions)), leaves(plain.step(actions)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size"),
    [("toy_worlds:Shifts", SMALL), pytest.param("arena", SMALL, marks=pytest.mark.slow), *RARER[:3], RARER[-1]],
)
def test_a_compiled_batch_agrees_with_torch_across_its_calls_and_its_resets(name, size):
    world = random_world(name, replace(size, neighbours=64))  # ONNX Runtime breaks ties for the nearest in its own way.
    fast, plain = (WorldBatch(world, 11, uncertainty=True, compiled=flag) for flag in (True, False))
    assert fast._step.rows == 8
    assert_step_alike(fast, plain)


def test_a_large_batch_of_entities_stays_in_torch():
    entities, dense = random_world("toy_worlds:Shifts").model, random_world("toy_worlds:Dice", DENSE).model
    assert [pays_to_compile(*case) for case in ((entities, 256), (dense, 4096), (entities, 4096))] == [
        True,
        True,
        False,
    ]


@pytest.mark.skipif(not shutil.which("g++"), reason="Machine code needs a C++ compiler.")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["toy_worlds:Shifts", "arena"])
def test_machine_code_agrees_with_torch_in_every_version_and_on_a_worker(name, monkeypatch):
    world = random_world(name, replace(SMALL, neighbours=64))
    WorldBatch(world, 11, uncertainty=True, compiled="native")
    monkeypatch.setattr(native_code, "_build", None)
    shake(world.model, 0.02)
    world.model.change_scale *= 0.9
    fast, plain = (WorldBatch(world, 11, uncertainty=True, compiled=way) for way in ("native", False))
    fast._step = pickle.loads(pickle.dumps(fast._step))
    assert_step_alike(fast, plain)


def test_steering_imagines_the_same_futures_compiled_and_on_a_worker():
    world = random_world("toy_worlds:Dice", DENSE)
    starts, networks = world.starts[:4], Team(world.model.spec, TeamSettings(8, 1.0)).networks
    server = CompiledServer(world.model, starts)
    fast, sent, plain = (
        Imagination(world.model, own() if own else None).play(networks, starts, 3, torch.Generator(), uncertainty=True)
        for own in (lambda: server, lambda: pickle.loads(pickle.dumps(server)), None)
    )
    for rollout in (fast, sent):
        torch.testing.assert_close(rollout.rewards_TBP, plain.rewards_TBP)
        torch.testing.assert_close(rollout.steps[-1].learnable_BN, plain.steps[-1].learnable_BN)


@pytest.mark.parametrize("longer", [0, 1])
def test_a_steered_player_takes_the_same_real_actions_compiled_or_not(longer):
    model, timeline = random_world("toy_worlds:Dice", DENSE).model, Timeline(*recorded("toy_worlds:Dice", 2))
    team, server = (
        Team(replace(model.spec, history=model.spec.history + longer), TeamSettings(8, 1.0)),
        CompiledServer(model, timeline.states(timeline.firsts[[0] * 4])),
    )
    players = (
        SteeringPlayer(model, team, 4, lambda rollout: rollout.rewards_TBP.sum((0, 2)), own) for own in (server, None)
    )
    with reference("toy_worlds:Dice") as opened:
        fast, plain = (record(opened, player, 0, 9, lambda: None).actions for player in players)
    assert fast.tolist() == plain.tolist() and np.ptp(fast)


def test_the_cache_holds_no_weights_and_may_be_damaged_or_unwritable(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    layer, rows = torch.nn.Linear(40, 40).requires_grad_(False), torch.ones(2, 40)
    CompiledModule(layer, [rows], ())
    (file,) = graph_cache.cache_folder().iterdir()
    assert layer.bias.numpy().tobytes() not in file.read_bytes()
    file.write_bytes(file.read_bytes()[:-9])
    torch.testing.assert_close(CompiledModule(layer, [rows], ())(rows)[0], layer(rows))
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    torch.testing.assert_close(CompiledModule(layer, [rows], ())(rows)[0], layer(rows))
    assert "can't be kept" in caplog.text


def test_an_edit_in_any_folder_of_the_world_model_changes_the_caches_key(tmp_path, monkeypatch):
    source = shutil.copytree(REPOSITORY / "world_model", tmp_path / "source", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(graph_cache, "__file__", str(source / "envs" / "graph_cache.py"))
    monkeypatch.setattr(graph_cache, "_code_version", graph_cache._code_version.__wrapped__)

    def graph(built):
        return graph_cache.cached(torch.nn.Identity(), [], (), lambda: built)

    assert (graph(b"first"), graph(b"again")) == (b"first", b"first")
    for edited in ("networks/dense.py", "simulation/views.py", "devices.py"):
        with (source / edited).open("a") as file:
            file.write("# An edit.\n")
        assert graph(edited.encode()) == edited.encode()


def test_a_cuda_graph_takes_more_batch_sizes_than_torch_will_record(caplog):
    """On the CPU, this backend traces and counts its graphs as on a GPU, and then runs them unrecorded."""

    def doubled(rows):
        return [2 * rows]

    with torch._dynamo.config.patch(recompile_limit=2):
        for size in range(1, 4):  # A batch has one size, and doesn't count against another.
            assert Replayed(doubled)(torch.ones(size))[0].tolist() == [2] * size
        assert "without CUDA graphs" not in caplog.text
        replayed = Replayed(doubled)
        for size in range(1, 5):
            assert replayed(torch.ones(size))[0].tolist() == [2] * size
    assert caplog.text.count("without CUDA graphs") == 1


def test_a_module_that_cannot_be_compiled_runs_in_torch(caplog):
    class Branching(torch.nn.Module):
        def forward(self, rows):
            return [rows + 1 if rows.sum() > 0 else rows]

    module = CompiledModule(Branching(), [torch.ones(2)], ())
    assert module(torch.ones(2))[0].tolist() == [2, 2] and module(-torch.ones(2))[0].tolist() == [-1, -1]
    assert "can't be compiled" in caplog.text
    caplog.clear()
