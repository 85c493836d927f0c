"""This benchmark times the learned world against the reference, and shows where the workspace's cycles spent their
time.
"""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from prowl.operations.status import status
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import TeamPlayer, by_agent
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.envs.batch import WorldBatch
from world_model.envs.compiled import CompiledModule
from world_model.envs.env import LearnedEnv
from world_model.envs.gymnasium_envs import LearnedVectorEnv
from world_model.envs.steps import pays_to_compile
from world_model.envs.tensor_spaces import TensorSpace, map_leaves
from world_model.scoring import regret
from world_model.threads import one_thread

WORLDS = 256
_EPISODES, _ROUNDS, _MATRIX = 20, 5, 512
# A side takes a turn's number. It returns the joint steps that it took, and the seconds spent in them.
Side = Callable[[int], tuple[int, float]]
Clock = Callable[[], float]


def measure(
    runtime: Runtime, seconds: float, clock: Clock = time.perf_counter, native: bool = False
) -> dict[str, float]:
    """Every side replays the actions of the champion agents' test episodes on one thread, and makes every observation.

    The learned sides are what the public loaders give, and `imagined` is the batch that they give by default. A batch
    of one agent's worlds is timed as a vector environment. With `native`, both sizes are also timed as machine code.
    """
    world, team = runtime.world(champion(runtime, WORLD_MODEL)), runtime.team(champion(runtime, AGENTS))
    episodes = play_tests(runtime, cycles.completed(runtime.workspace), TeamPlayer(team), _EPISODES, "speed")
    with one_thread(), ledger.metered(runtime.workspace, cycles.BASE, ledger.TEST, None) as meter:
        sides: dict[str, Side] = {
            "real": lambda turn: _replay(runtime, episodes[turn % len(episodes)], meter, clock),
            "compiled": _batched(WorldBatch(world, WORLDS, compiled=True), episodes, clock),
            "uncompiled": _batched(WorldBatch(world, WORLDS), episodes, clock),
            "single": partial(_single, LearnedEnv(world, compiled=True), episodes, clock),
            "uncompiled_single": partial(_single, LearnedEnv(world), episodes, clock),
        }
        if native:
            sides["native"] = _batched(WorldBatch(world, WORLDS, compiled="native"), episodes, clock)
            sides["native_single"] = partial(_single, LearnedEnv(world, compiled="native"), episodes, clock)
        rates, peak = _rates(runtime, sides, seconds), _matrix_flops_per_s(clock)
        with FlopCounterMode(display=False) as counter:
            steps, _ = sides["uncompiled"](0)
    rates["imagined"] = rates["compiled" if pays_to_compile(world.model, WORLDS) else "uncompiled"]
    flops = counter.get_total_flops() / steps
    figures = {
        "speedup": rates["imagined"] / rates["real"],
        "single_speedup": rates["single"] / rates["real"],
        "single_gain_from_compiling": rates["single"] / rates["uncompiled_single"],
        **{f"{side}_steps_per_s": rate for side, rate in rates.items()},
        "error": regret.mean_error(regret.compare(world.model, episodes)),
        "megaflops_per_step": flops / 1e6,
        "matrix_gigaflops_per_s": peak / 1e9,
        "batch_share_of_matrix_rate": flops * rates["imagined"] / peak,
        "single_share_of_matrix_rate": flops * rates["single"] / peak,
    }
    spent: Counter[str] = Counter()
    for cycle in status(runtime.workspace)["cycles"]:
        spent.update({stage: took for stage, took in cycle["seconds"].items() if stage != "test_report"})
    figures["cycle_seconds"] = spent.total() / max(1, cycles.completed(runtime.workspace))
    return figures | {f"share_of_cycle_{stage}": took / spent.total() for stage, took in spent.items()}


def _rates(runtime: Runtime, sides: dict[str, Side], seconds: float) -> dict[str, float]:
    """The sides take turns, so that a busy moment doesn't fall on one alone. Each one's first turn warms up."""
    turns, steps, elapsed = dict.fromkeys(sides, 0), dict.fromkeys(sides, 0), dict.fromkeys(sides, 0.0)
    for side in sides.values():
        side(0)
    for done in range(_ROUNDS):
        runtime.progress("Rounds of timing", done, _ROUNDS)
        for name, side in sides.items():
            while elapsed[name] < seconds * (done + 1) / _ROUNDS:
                turns[name] += 1
                taken, took = side(turns[name])
                steps[name], elapsed[name] = steps[name] + taken, elapsed[name] + took
    return {name: steps[name] / elapsed[name] for name in sides}


def _batched(batch: WorldBatch, episodes: list[Episode], clock: Clock) -> Side:
    """A turn is one step. A world's step doesn't count if it only resets that world."""
    spec, timeline = batch.world_spec, Timeline(batch.world_spec, episodes)
    starts_B = timeline.firsts[torch.arange(WORLDS) % len(episodes)]
    actions_BTPA = timeline.actions[timeline.following(starts_B, max(map(len, episodes)))]
    spaces = [TensorSpace(spec.role_of[name].actions) for name in batch.possible_agents]
    vector = LearnedVectorEnv(batch) if len(spaces) == 1 else None
    batch.reset(seed=0)

    def side(turn: int) -> tuple[int, float]:
        rows = zip(spaces, actions_BTPA[:, turn % actions_BTPA.shape[1]].unbind(1), strict=True)
        values = [space.unflatten(rows_BA[:, : space.space.width]) for space, rows_BA in rows]
        actions = (
            map_leaves(torch.Tensor.numpy, values[0])
            if vector
            else dict(zip(batch.possible_agents, values, strict=True))
        )
        steps, started = int((~batch.ended).sum()), clock()
        (vector or batch).step(actions)
        return steps, clock() - started

    return side


def _single(env: LearnedEnv, episodes: list[Episode], clock: Clock, turn: int) -> tuple[int, float]:
    episode, steps, elapsed = episodes[turn % len(episodes)], 0, 0.0
    env.reset(seed=turn)
    while env.agents and steps < len(episode):
        actions, started = by_agent(env.world_spec, episode.actions[steps], env.agents), clock()
        env.step(actions)
        steps, elapsed = steps + 1, elapsed + clock() - started
    return steps, elapsed


@torch.no_grad()
def _matrix_flops_per_s(clock: Clock) -> float:
    """Returns the best rate of one large product in float32, by torch or by ONNX Runtime."""
    layer, rows_BD, seconds = torch.nn.Linear(_MATRIX, _MATRIX), torch.ones(_MATRIX, _MATRIX), []
    for product in (layer, CompiledModule(layer, [rows_BD], ())) * 20:
        started = clock()
        product(rows_BD)
        seconds.append(clock() - started)
    return 2 * _MATRIX**3 / min(seconds)


def _replay(runtime: Runtime, episode: Episode, meter: ledger.Meter, clock: Clock) -> tuple[int, float]:
    """Times the simulator's own `step` and nothing of Prowl's."""
    env, spec, steps, elapsed = runtime.reference.env, runtime.spec, 0, 0.0
    runtime.reference.reset(episode.seed)
    while env.agents and steps < len(episode):
        actions = by_agent(spec, episode.actions[steps], env.agents)
        meter.count()
        with runtime.reference.blamed("step"):
            started = clock()
            env.step(actions)
            steps, elapsed = steps + 1, elapsed + clock() - started
    return steps, elapsed
