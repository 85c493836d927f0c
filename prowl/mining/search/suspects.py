"""A suspect is an imagined episode that is chosen to be replayed in the reference."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from agents.imagination import imagine_on
from agents.team import ADVERSARY, Team
from infra.registry.tables import Cycle
from prowl.execution.context import HasReference
from prowl.mining.replay import ReplayPlayer
from prowl.mining.search.origins import Origin, Resets, offers_snapshots
from prowl.mining.search.screens import STEERING, Evidence, all_screens, uncertainty
from prowl.mining.search.steering import SteeringPlayer
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import Game
from world_model.data.state import State
from world_model.data.timeline import Timeline
from world_model.devices import imagining_device
from world_model.envs.steps import CompiledServer
from world_model.networks.model import SimulationModel

RANDOM = "random"
_MAX_ROUND = 48  # replays chosen at a time
_LATEST = 10  # episodes that tell how long the next ones will be
_LOOKAHEAD_SEATS = 4  # a world with more participants than this gets fewer futures, for the same cost
_WORTH_COMPILING = 1000  # real steps of mining in a cycle


def suspects(
    runtime: HasReference,
    cycle: Cycle,
    model: SimulationModel,
    team: Team,
    allowance: int,
    origin: Origin | None = None,
) -> Iterator[Game]:
    """The screens take turns to pick their worst. From resets, a share is picked at random.

    The supply ends only if the reference refuses a whole round of starts.
    """
    screens, origin = all_screens(runtime.workspace), origin or Resets(runtime)
    if not isinstance(origin, Resets):
        return _picked(runtime, cycle, model, team, allowance, "snapshots", screens, 0.0, origin)
    return _picked(
        runtime, cycle, model, team, allowance, "mining", screens, runtime.config.mining.random_share, origin
    )


def adversary_suspects(
    runtime: HasReference, cycle: Cycle, model: SimulationModel, adversary: Team, allowance: int, origin: Origin
) -> Iterator[Game]:
    """Yields the adversary's imagined episodes that promise the most regret. What it finds is never held out."""
    games = _picked(runtime, cycle, model, adversary, allowance, ADVERSARY, {ADVERSARY: uncertainty}, 0.0, origin)
    return (replace(game, may_validate=False) for game in games)


def _steered(
    runtime: HasReference, cycle: Cycle, model: SimulationModel, team: Team, screen: Callable[[Evidence], Tensor]
) -> SteeringPlayer:
    """Steering imagines two small steps for each real one, so in all but a short cycle it pays to compile them."""
    futures, compiled = runtime.config.mining.futures(bool(model.spec.position)), None
    futures = min(futures, max(2, futures * _LOOKAHEAD_SEATS // len(model.spec.participants)))
    if cycle.plan["steps"]["mining"] >= _WORTH_COMPILING:
        example = Timeline(model.spec, runtime.episodes.recent_play(cycle.id)[-1:])
        compiled = CompiledServer(model, example.states(torch.zeros(futures, dtype=torch.long)))
    return SteeringPlayer(model, team, futures, lambda rollout: screen(Evidence(model.spec, rollout, ())), compiled)


def _variants(runtime: HasReference, starts: State) -> Tensor:
    """Returns the variant of each start, or -1 for one that a fork has dropped."""
    variants = runtime.reference.spec.variants
    assert variants
    found = map(variants.of_state, starts.values_BNF.numpy(), starts.alive_BN.numpy())
    return torch.tensor([-1 if variant is None else variant for variant in found])


def _picked(
    runtime: HasReference,
    cycle: Cycle,
    model: SimulationModel,
    team: Team,
    allowance: int,
    series: str,
    screens: Mapping[str, Callable[[Evidence], Tensor | None]],
    random_share: float,
    origin: Origin,
) -> Iterator[Game]:
    settings = runtime.config.mining
    recent = runtime.episodes.recent_play(cycle.id)
    length = min(origin.limit, statistics.fmean(map(len, recent[-_LATEST:])))
    picks = min(_MAX_ROUND, math.ceil(allowance / length))
    device, agents = imagining_device(runtime.config.finetune.gpu), TeamPlayer(team, explore=True)
    generator = torch.Generator().manual_seed(runtime.seed(cycle.id, f"screen for {series}"))
    seeds = (runtime.seed(cycle.id, series, index) for index in itertools.count())
    turns = itertools.cycle(screens)
    steered = {
        name: _steered(runtime, cycle, model, team, steering)
        for name, screen in screens.items()
        for steering in STEERING
        if screen is steering and settings.futures(bool(model.spec.position)) and not offers_snapshots(runtime)
    }
    while True:
        found = origin.candidates(picks, seeds, generator)
        start_of = torch.arange(len(found.starts)).repeat_interleave(found.tries)
        starts = found.starts[start_of]
        rollout = imagine_on(device, model, team.networks, starts, found.horizon, generator, uncertainty=True)
        evidence = Evidence(model.spec, rollout, recent)
        scores = {name: score for name, screen in screens.items() if (score := screen(evidence)) is not None}
        if not random_share:  # a screen that can't tell these episodes apart would pick at random
            scores = {name: score for name, score in scores.items() if score.max() > score.min()} or scores
        values_TBNF = rollout.values_TBNF
        status_TBN = rollout.status_TBN

        taken, refused = torch.zeros(len(start_of), dtype=torch.bool), 0
        variant_B = _variants(runtime, found.starts)[start_of] if found.due else None
        for pick in range(picks):
            if torch.rand((), generator=generator) < random_share:
                finder, score_B = RANDOM, torch.rand(len(start_of), generator=generator)
            else:
                finder = next(name for name in turns if name in scores)
                score_B = scores[finder]
            passed_over = taken if variant_B is None else taken | (variant_B != found.due[pick])
            chosen = int(score_B.masked_fill(taken if passed_over.all() else passed_over, -torch.inf).argmax())
            start = int(start_of[chosen])
            taken |= start_of == start
            if (options := origin.options(found.starts[start : start + 1])) is None:
                refused += 1
                continue
            actions, values, status = (
                tensor[:, chosen].numpy() for tensor in (rollout.actions_TBPA, values_TBNF, status_TBN)
            )
            player = steered.get(finder) or ReplayPlayer(model, actions, values, status, settings.tolerance, agents)
            yield Game(player, found.seeds[start], origin.limit, finder, options=options or None)
        if refused == picks:
            return
