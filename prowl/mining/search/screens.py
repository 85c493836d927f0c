"""A screen is a cheap sign that an imagined episode is wrong. It scores each episode, and higher is worse.

A screen returns None where it doesn't apply.
To add a screen, write a function like these and list it in `SCREENS`. Its name is recorded as the finder.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from agents.imagination import Rollout
from prowl.mining.confirmed.exploits import returns_over
from prowl.workspace import Workspace
from prowl.worlds.loading import extensions
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.simulation import invariants


@dataclass(frozen=True)
class Evidence:
    """A screen sees a batch of imagined episodes, and some recent real ones."""

    spec: WorldSpec
    imagined: Rollout
    real: Sequence[Episode]  # recent ones


def disagreement(evidence: Evidence) -> Tensor:
    """The model's heads differ: the episode goes somewhere unfamiliar."""
    return _total([step.disagreement_BN for step in evidence.imagined.steps])


def uncertainty(evidence: Evidence) -> Tensor:
    """The model expects to be wrong, and not by chance."""
    return _total([step.learnable_BN for step in evidence.imagined.steps])


def implausible_return(evidence: Evidence) -> Tensor:
    """Some agent earns far more than it has in the reference, as it would by exploiting the model."""
    returns_BP = evidence.imagined.rewards_TBP.sum(0)
    steps = len(evidence.imagined.steps)
    real_BP = torch.from_numpy(returns_over(evidence.real, steps, anywhere=bool(evidence.imagined.start.step_B.any())))
    return ((returns_BP - real_BP.mean(0)) / (real_BP.std(0, correction=0) + 1e-6)).amax(-1)


def broken_invariants(evidence: Evidence) -> Tensor | None:
    """The imagined state is one that the spec says can't be."""
    if not evidence.spec.invariants:
        return None
    return _total([invariants.broken(evidence.spec, step.state).float() for step in evidence.imagined.steps])


def _total(by_step: list[Tensor | None]) -> Tensor:
    return torch.stack([scores for scores in by_step if scores is not None]).sum((0, 2))


SCREENS: tuple[Callable[[Evidence], Tensor | None], ...] = (
    disagreement,
    uncertainty,
    implausible_return,
    broken_invariants,
)
# What these look for is a property of each step, so an episode can be steered toward more of it as it is played.
STEERING = (disagreement, uncertainty)


def all_screens(workspace: Workspace) -> dict[str, Callable[[Evidence], Tensor | None]]:
    """Returns the built-in screens and those in `extensions.screens`, by the names that they have as finders."""
    own = {screen.own_name: partial(_own_scores, screen) for screen in extensions.load(workspace, "screens")}
    return {**{screen.__name__: screen for screen in SCREENS}, **own}


def _own_scores(screen: extensions.Extension, evidence: Evidence) -> Tensor | None:
    with screen.blamed():
        if (scores := screen.function(evidence)) is None:
            return None
        scores_B, count = torch.as_tensor(scores).float(), len(evidence.imagined.start)
        if scores_B.shape != (count,) or not scores_B.isfinite().all():
            raise ValueError(f"it must give one finite score for each of {count} episodes, and gave {scores_B}")
    return scores_B
