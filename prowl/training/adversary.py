"""The adversary trains after the agents, for as long as it has a share of the real steps."""

from dataclasses import replace

import numpy as np

from agents.adversary import Adversary
from agents.doubt import DoubtPrice
from agents.learners.lesson import Lesson
from agents.team import Team
from infra.registry.tables import Document
from prowl.execution.context import HasData
from prowl.mining.search import adversary_share
from prowl.training.team_trainer import TeamTrainer
from prowl.workspace import budget
from prowl.workspace.results import FailureSetResult
from world_model.simulation.checkpoint import LearnedWorld

_BOLDNESS = 4.0  # The price of doubt is this many times its share, so it strays furthest when it is needed most.


def train_adversary(
    trainer: TeamTrainer, lesson: Lesson, earlier: Adversary | None, agents: Team
) -> tuple[Adversary | None, Document]:
    """Returns the adversary for the next cycle, and its metrics. The first one starts as a copy of the agents."""
    config, cycle = trainer.runtime.config, trainer.cycle
    if not (share := _share(trainer.runtime, cycle, trainer.world, lesson.progress)):
        return earlier, {}
    ensemble = trainer.ensemble(earlier.ensemble if earlier else None)
    curious = replace(
        lesson,
        steps=config.adversary.steps,
        seed=trainer.runtime.seed(cycle, "adversary"),
        progress=0.0,
        doubt=DoubtPrice(ensemble, _BOLDNESS * share),
        anchor=(agents.to_checkpoint().only_weights(), config.adversary.kl_weight),
    )
    trained = trainer.train("the adversary", earlier.team if earlier else agents, curious)
    divergences = [curve["anchor_kl"][-1] for curve in trained.curves.values() if "anchor_kl" in curve]
    kl = float(np.mean(divergences)) if divergences else None
    return Adversary(trained.team, ensemble), {"adversary_share": share, "adversary_kl": kl}


def _share(runtime: HasData, cycle: int, world: LearnedWorld, progress: float) -> float:
    config, log = runtime.config, runtime.episodes
    if config.mining.source != "screens" or not config.adversary.share:
        return 0.0
    numbers = sorted({*range(max(1, cycle - adversary_share.CYCLES + 1), cycle + 1), min(cycle, 1)} - {0})
    results = (FailureSetResult.find(runtime.workspace, number) for number in reversed(numbers))
    report = next((result.adversary for result in results if result and result.adversary), None)
    by_cycle = [log.read(cycle=number) for number in numbers]
    return adversary_share.next_share(
        config.adversary.share, by_cycle, world.model.spec, budget.total(config, cycle), progress, report
    )
