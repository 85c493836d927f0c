"""This measures whether a learned world's uncertainty tells steps that it never saw from familiar ones.

Each trial withholds the outcomes of one part of the recorded play from a new model, and tests it on other episodes.
"""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.training import finetuning
from prowl.worlds.playing.players import fixed_player
from world_model.data.episode import Episode
from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline, batches
from world_model.networks.calibration import calibrate
from world_model.simulation.checkpoint import new_model, spec_for
from world_model.simulation.coverage import Coverage
from world_model.simulation.server import WorldServer

_AGENT_STEPS, _LEAST_EPISODES = 40_000, 24  # A quarter of the episodes are for the test.
_MOST_STEPS, _GRADIENT_STEPS = 8000, 400

Part = Callable[[Tensor, Tensor], Tensor]  # It takes the participants' values and actions, and flags some of them.


def measure(runtime: Runtime) -> dict[str, float]:
    """Returns each part's AUROC, with and without the coverage, and how many times as wrong the model is there."""
    episodes = _recorded(runtime)
    cut, spec = len(episodes) * 3 // 4, spec_for(runtime.spec, runtime.config.model)
    tests, figures = Timeline(spec, episodes[cut:]), dict[str, float]()
    for name, part in _parts(runtime, Timeline(spec, episodes[:cut])):
        trial = _trial(runtime, Timeline(spec, episodes[:cut]), tests, part)
        figures |= {f"{name}/{figure}": value for figure, value in trial.items()}
    return figures


def auroc(positives: Tensor, negatives: Tensor) -> float:
    """Returns the chance that a positive scores above a negative, with a tie as a half."""
    ordered = negatives.sort().values
    beaten = torch.searchsorted(ordered, positives) + torch.searchsorted(ordered, positives, right=True)
    return float(beaten.double().mean() / (2 * len(negatives)))


def _recorded(runtime: Runtime) -> list[Episode]:
    episodes: list[Episode] = []
    steps, player = min(_MOST_STEPS, _AGENT_STEPS // len(runtime.spec.participants)), fixed_player(runtime.reference)[1]
    for number in itertools.count():
        episodes += play_tests(runtime, 0, player, _LEAST_EPISODES // 3, f"unseen {number}")
        if len(episodes) >= _LEAST_EPISODES and sum(map(len, episodes)) >= steps:
            break
    return episodes


def _parts(runtime: Runtime, timeline: Timeline) -> Iterator[tuple[str, Part]]:
    """The parts follow from the spaces alone. They use the first action column and the first two that change."""
    spec, count = runtime.spec, len(runtime.spec.participants)
    acting_RP = timeline.status[timeline.transitions, :count] == ALIVE
    values_SF = timeline.values[timeline.transitions, :count][acting_RP]
    actions_S = timeline.actions[timeline.transitions][acting_RP][:, 0]
    changing = zip(spec.columns, spec.column_mask(dynamic=True)[0], strict=True)
    numbers = [index for index, (column, changes) in enumerate(changing) if changes and not column.classes]

    def between(sample_S: Tensor, values: Tensor, low: float, high: float) -> Tensor:
        return (values > sample_S.quantile(low)) & (values <= (sample_S.quantile(high) if high < 1 else torch.inf))

    def column(index: int, low: float, high: float) -> Part:
        return lambda values, _: between(values_SF[:, numbers[index]], values[..., numbers[index]], low, high)

    if spec.roles[0].actions.columns[0].classes:
        yield "action", lambda _, actions: actions[..., 0] == 1
    else:
        yield "action", lambda _, actions: between(actions_S, actions[..., 0], 0.4, 0.6)
    if numbers:
        yield "edge", column(0, 0.8, 1)
    if len(numbers) > 1:
        yield "gap", column(1, 0.4, 0.6)
        yield "corner", lambda *both: column(0, 0.5, 1)(*both) & column(1, 0.5, 1)(*both)


def _trial(runtime: Runtime, training: Timeline, tests: Timeline, part: Part) -> dict[str, float]:
    spec, count = runtime.spec, len(runtime.spec.participants)
    rows = training.transitions
    withheld_RP = part(training.values[rows, :count], training.actions[rows])
    training.observed[rows + 1, :count] = ~withheld_RP
    kept_R = ~withheld_RP.all(-1)
    model = new_model(spec, runtime.config.model, seed=0)
    calibrate(model, training.windows(rows[kept_R], 1))
    steps = min(_GRADIENT_STEPS, runtime.training_length.base_gradient_steps)
    model = finetuning.fit(runtime, 0, model, training, kept_R.float(), steps)[0]
    server, coverage = WorldServer(model), Coverage(spec).fit(training)

    found = []
    for rows in batches(tests.transitions, len(spec.entities)):
        state, actions_BPA = tests.states(rows), tests.actions[rows]
        step = server.step(state, actions_BPA, uncertainty=True)
        assert step.disagreement_BN is not None and step.expected_error_BN is not None
        missed_BNC = (step.state.values_BNF - tests.values[rows + 1])[..., model.encoder.continuous]
        scores = (
            step.disagreement_BN + step.expected_error_BN,
            coverage(state.values_BNF, actions_BPA),
            (missed_BNC.abs() / model.change_scale).sum(-1),
        )
        unseen_BP = part(state.values_BNF[:, :count], actions_BPA)
        found.append(torch.stack([*(score[:, :count] for score in scores), unseen_BP])[:, state.alive_BN[:, :count]])
    doubt, novelty, error, flags = torch.cat(found, 1)
    unseen = flags > 0
    return {
        "auroc": auroc((doubt + novelty)[unseen], (doubt + novelty)[~unseen]),
        "auroc_without_coverage": auroc(doubt[unseen], doubt[~unseen]),
        "error_ratio": float(error[unseen].mean() / error[~unseen].mean()),
    }
