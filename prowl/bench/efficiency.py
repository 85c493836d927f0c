"""This benchmark plots real return against real steps and against time, beside model-free PPO."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from agents.learners.selfplay import build
from infra.registry.tables import Document
from prowl.bench.stock import StockPlayer, stock_config
from prowl.errors import ProwlError
from prowl.operations.status import status
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import AGENTS
from prowl.worlds.playing.players import Player, TeamPlayer
from world_model.data.spec import WorldSpec

SLOW_STEP_S = 0.05
_POINTS = 8
# Tried for the baseline: the learning rate, and the joint steps in a batch.
_GRID = tuple(itertools.product((5e-4, 2e-3), (500, 2000)))


@dataclass(frozen=True)
class Point:
    real_steps: int
    seconds: float
    mean_return: float

    @property
    def slow_seconds(self) -> float:
        """This is the time that it would take if each real step took `SLOW_STEP_S` longer."""
        return self.seconds + SLOW_STEP_S * self.real_steps


def require_fit(spec: WorldSpec) -> None:
    if len(spec.teams) > 1:
        raise ProwlError("Return says nothing in a competitive world. This benchmark needs a world of one team.")
    if any(role.observations.type != "Box" or len(role.observations.shape) != 1 or role.mask for role in spec.roles):
        raise ProwlError("The baseline needs observations that are flat Boxes, and no action masks.")
    if any(role.actions.categorical and (any(role.actions.low) or role.actions.type == "Box") for role in spec.roles):
        raise ProwlError("The baseline needs discrete actions to be Discrete or MultiDiscrete, and to start at 0.")


def measure(runtime: Runtime, baseline_steps: int, tuning_steps: int, episodes: int) -> Document:
    """The baseline is tuned on other seeds and episodes than it is scored on, and its tuning isn't charged to it."""
    ours = list(_own_curve(runtime, episodes))
    runtime.require_ray("The baseline", cpus=1, gpus=0)
    trials = {
        trial: next(_stock_curve(runtime, *trial, tuning_steps, 1, episodes, "tuning")).mean_return for trial in _GRID
    }
    rate, batch = max(trials, key=lambda trial: trials[trial])
    theirs = list(_stock_curve(runtime, rate, batch, baseline_steps, _POINTS, episodes, "efficiency"))

    shared = min(max(point.mean_return for point in curve) for curve in (ours, theirs))
    own, other = (_first_to_reach(shared, curve) for curve in (ours, theirs))
    figures = {
        "return": ours[-1].mean_return,
        "real_steps": ours[-1].real_steps,
        "baseline_return": theirs[-1].mean_return,
        "baseline_real_steps": theirs[-1].real_steps,
        "baseline_learning_rate": rate,
        "baseline_batch": batch,
        "best_return_of_both": shared,
        "steps_to_reach_it": own.real_steps,
        "baseline_steps_to_reach_it": other.real_steps,
        "slow_seconds_to_reach_it": own.slow_seconds,
        "baseline_slow_seconds_to_reach_it": other.slow_seconds,
    }
    return {"figures": figures, "curves": {"prowl": list(map(asdict, ours)), "baseline": list(map(asdict, theirs))}}


def _own_curve(runtime: Runtime, episodes: int) -> Iterator[Point]:
    found, steps, seconds = status(runtime.workspace), 0, 0.0
    for cycle in (found["base"], *found["cycles"]):
        steps += cycle["real_steps"]
        seconds += sum(spent for stage, spent in cycle["seconds"].items() if stage != "test_report")
        if cycle["state"] == cycles.COMPLETE:
            team = runtime.team(models.numbered(runtime.workspace, AGENTS, cycle["versions"][AGENTS]))
            yield Point(steps, seconds, _mean_return(runtime, TeamPlayer(team), episodes, "efficiency"))


def _stock_curve(
    runtime: Runtime, rate: float, batch: int, steps: int, points: int, episodes: int, series: str
) -> Iterator[Point]:
    """It gets the discount and lambda that Prowl's PPO uses, and the same falling rate."""
    agents, task = runtime.config.agents, f"Baseline, at a rate of {rate:g} and a batch of {batch}: real steps"
    config = stock_config(runtime).debugging(seed=runtime.seed(0, f"baseline {series}"))
    config.training(
        lr=[[0, rate], [steps, rate / 10]],
        gamma=agents.discount(runtime.spec.max_steps),
        lambda_=agents.gae_lambda,
        train_batch_size_per_learner=min(batch, steps),
        minibatch_size=min(250, steps),
        num_epochs=6,
        entropy_coeff=0.01,
        clip_param=0.2,
        vf_clip_param=1e9,
    )
    done, seconds = 0, 0.0
    with build(config) as algorithm:
        for stop in np.linspace(0, steps, points + 1)[1:]:
            with ledger.metered(runtime.workspace, cycles.completed(runtime.workspace), ledger.TEST, None) as meter:
                while done < stop:
                    runtime.progress(task, done, steps)
                    started = time.perf_counter()
                    before, done = done, int(algorithm.train()["num_env_steps_sampled_lifetime"])
                    seconds += time.perf_counter() - started
                    for _ in range(done - before):
                        meter.count()
            yield Point(done, seconds, _mean_return(runtime, StockPlayer(runtime.spec, algorithm), episodes, series))


def _mean_return(runtime: Runtime, player: Player, episodes: int, series: str) -> float:
    played = play_tests(runtime, cycles.completed(runtime.workspace), player, episodes, series)
    return float(np.mean([episode.mean_return() for episode in played]))


def _first_to_reach(target: float, curve: Sequence[Point]) -> Point:
    return next(point for point in curve if point.mean_return >= target)
