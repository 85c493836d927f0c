"""A whole step of the learned world, with its views and infos, as one module that takes and gives only tensors.

No such module reads a value in Python, so each is one graph for ONNX Runtime, for AOTInductor, or for CUDA to replay.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from world_model.data.state import State
from world_model.envs.compiled import CompiledModule, Replayed
from world_model.errors import NotFinite
from world_model.networks.dense import DenseModel
from world_model.networks.infos import InfoModel
from world_model.networks.model import SimulationModel
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.coverage import Coverage
from world_model.simulation.server import NOT_FINITE, Noise, Step, WorldServer
from world_model.simulation.views import views_of

Compilation = bool | Literal["native"]  # On the CPU, a step runs in torch, on ONNX Runtime, or as machine code.
_STATE = 6  # tensors
_ROWS_PER_CALL, _ROWS_OF_DENSE = 1024, 4  # Counted in entities. A dense model's world costs about as much as four.


@dataclass(frozen=True)
class Seen:
    """This is what the participants are told of a state, with an entry for each role in both lists."""

    rows_BGO: Sequence[Tensor]
    masks_BGD: Sequence[Tensor]
    infos_BPI: Tensor | None = None

    @staticmethod
    def of(outputs: Sequence[Tensor], roles: int) -> "Seen":
        return Seen(outputs[:roles], outputs[roles : 2 * roles], *outputs[2 * roles :])


class Observer(nn.Module):
    """It makes the views and the masks of a state, and the infos of the step that led to it."""

    def __init__(self, model: SimulationModel, infos: InfoModel | None) -> None:
        super().__init__()
        self.views, self.infos = nn.ModuleList(views_of(model.spec)), infos

    def forward(self, state: State, before: State | None = None, actions_BPA: Tensor | None = None) -> list[Tensor]:
        """Returns the tensors that `Seen.of` takes."""
        views: list = list(self.views)
        outputs = [*(view(state) for view in views), *(view.mask(state) for view in views)]
        if self.infos and before is not None:
            outputs.append(self.infos(before.values_BNF, actions_BPA, state.values_BNF, state.status_BN))
        return outputs

    @torch.no_grad()
    def seen(self, state: State, before: State | None = None, actions_BPA: Tensor | None = None) -> Seen:
        return Seen.of(self(state, before, actions_BPA), len(self.views))


class BatchStep(nn.Module):
    """Steps every world, and then puts a fresh state in the place of each one that restarts."""

    def __init__(self, world: LearnedWorld, uncertainty: bool) -> None:
        super().__init__()
        self.server, self.observer = WorldServer(world.model, world.coverage), Observer(world.model, world.infos)
        self.uncertainty = uncertainty

    @torch.no_grad()
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Takes the states, the fresh states, which of them restart, the actions and the `Noise`.

        It returns the next states, the rewards, the uncertainty, whether the predictions were finite, and what is seen.
        """
        state, fresh = State(*inputs[:_STATE]), inputs[_STATE : 2 * _STATE]
        restart_B, actions_BPA, *noise = inputs[2 * _STATE :]
        step, finite = self.server.step_with_noise(state, actions_BPA, Noise(*noise), uncertainty=self.uncertainty)
        following = step.state.where(restart_B, State(*fresh))
        running_B1, doubt_BP = ~restart_B[:, None], torch.zeros_like(step.reward_BP)
        if step.disagreement_BN is not None and step.expected_error_BN is not None:
            doubt_BP = (step.disagreement_BN + step.expected_error_BN)[:, : doubt_BP.shape[1]] * running_B1
        results = step.reward_BP * running_B1, doubt_BP, finite.expand(len(restart_B))
        return *following.tensors().values(), *results, *self.observer(following, state, actions_BPA)

    @staticmethod
    def results(outputs: Sequence[Tensor], roles: int) -> tuple[State, Tensor, Tensor, Tensor, Seen]:
        reward_BP, uncertainty_BP, finite_B, *seen = outputs[_STATE:]
        return State(*outputs[:_STATE]), reward_BP, uncertainty_BP, finite_B, Seen.of(seen, roles)

    def compiled(self, examples: Sequence[Tensor], native: bool = False) -> Callable[..., Sequence[Tensor]]:
        """On the CPU, this builds the graph for a power of two of the worlds, so that most batches share one."""
        if not examples[0].is_cpu:
            return Replayed(self) if examples[0].is_cuda else self
        model = self.server.model
        rows_each = _ROWS_OF_DENSE if isinstance(model, DenseModel) else len(model.spec.entities)
        rows = min(len(examples[0]), max(1, _ROWS_PER_CALL * (torch.get_num_threads() if native else 1) // rows_each))
        rows = 1 << (rows.bit_length() - 1)
        structure = _structure(self.server, self.observer), self.uncertainty
        return CompiledModule(self, [tensor[:rows] for tensor in examples], structure, native)


def pays_to_compile(model: SimulationModel, worlds: int) -> bool:
    """On the CPU, over many rows, neither ONNX Runtime nor machine code is reliably faster than torch at attention."""
    return isinstance(model, DenseModel) or worlds * len(model.spec.entities) <= _ROWS_PER_CALL


class _StreamStep(nn.Module):
    def __init__(self, model: SimulationModel, infos: InfoModel | None, coverage: Coverage | None) -> None:
        super().__init__()
        self.server, self.observer = WorldServer(model, coverage), Observer(model, infos)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        state, (actions_BPA, normal_BNC, uniform_D, *nearest) = State(*inputs[:_STATE]), inputs[_STATE:]
        step, finite, used = self.server.step_with_stream(state, actions_BPA, normal_BNC, uniform_D, nearest)
        following, *results = vars(step).values()
        told = torch.stack([finite.long(), used])
        return *following.tensors().values(), *results, told, *self.observer(following, state, actions_BPA)


class CompiledServer:
    """This steps a fixed, small number of worlds several times faster than a `WorldServer` does.

    It draws the same random numbers, so a seed gives the same episode in both, apart from rounding. For the same
    reason torch still finds the nearest entities: ONNX Runtime would choose others among those that are equally near.
    """

    def __init__(
        self,
        model: SimulationModel,
        starts: State,
        infos: InfoModel | None = None,
        coverage: Coverage | None = None,
        native: bool = False,
    ) -> None:
        """It will step as many worlds at a time as `starts` has."""
        module, spec = _StreamStep(model, infos, coverage), model.spec
        self._roles, self._stream_length = len(spec.roles), len(starts) * module.server.most_draws
        noise = module.server.draw_noise(len(starts), torch.Generator())
        self._no_normal, self._noisy = torch.zeros_like(noise.normal_BNC), module.server.noisy
        actions_BPA = torch.zeros(len(starts), len(spec.participants), spec.action_width)
        examples = *starts.tensors().values(), actions_BPA, self._no_normal, torch.ones(self._stream_length)
        self._model, structure = model, _structure(module.server, module.observer)
        self._graph = CompiledModule(module, [*examples, *model.nearest(starts)], structure, native)

    def step(self, state: State, actions_BPA: Tensor, generator: torch.Generator, *, uncertainty: bool = True) -> Step:
        """The uncertainty is always worked out."""
        return self.step_and_observe(state, actions_BPA, generator)[0]

    def step_and_observe(self, state: State, actions_BPA: Tensor, generator: torch.Generator) -> tuple[Step, Seen]:
        normal_BNC = torch.randn(self._no_normal.shape, generator=generator) if self._noisy else self._no_normal
        before = generator.get_state()
        uniform_D = torch.rand(self._stream_length, generator=generator)
        outputs = self._graph(*vars(state).values(), actions_BPA, normal_BNC, uniform_D, *self._model.nearest(state))
        results, told, seen = outputs[_STATE : _STATE + 4], outputs[_STATE + 4], outputs[_STATE + 5 :]
        finite, used = told.tolist()
        if not finite:
            raise NotFinite(NOT_FINITE)
        generator.set_state(before)
        if used:
            torch.rand(used, generator=generator)
        return Step(State(*outputs[:_STATE]), *results), Seen.of(seen, self._roles)


class ReplayedServer:
    """This takes a `WorldServer`'s steps on a GPU, each as one CUDA graph."""

    def __init__(self, server: WorldServer) -> None:
        def step(uncertainty: bool, *inputs: Tensor) -> list[Tensor]:
            state, (actions_BPA, *noise) = State(*inputs[:_STATE]), inputs[_STATE:]
            taken, finite = server.step_with_noise(state, actions_BPA, Noise(*noise), uncertainty=uncertainty)
            following, *results = vars(taken).values()
            return [finite, *following.tensors().values(), *(result for result in results if result is not None)]

        self._replayed = Replayed(step)

    def step_with_noise(
        self, state: State, actions_BPA: Tensor, noise: Noise, *, uncertainty: bool = False
    ) -> tuple[Step, Tensor]:
        finite, *outputs = self._replayed(uncertainty, *vars(state).values(), actions_BPA, *vars(noise).values())
        return Step(State(*outputs[:_STATE]), *outputs[_STATE:]), finite


def _structure(server: WorldServer, observer: Observer) -> object:
    """Returns all that a step's graph depends on beside the weights. The time limit is applied outside it."""
    infos = observer.infos and (observer.infos.names, observer.infos.flags)
    return replace(server.spec, max_steps=0).to_json(), server.model.size, server.noisy, infos
