"""Keeps track of who is connected, and ticks the game for them. The game waits while nobody is."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from infra.errors import NotFound, Refused
from infra.registry.tables import Document
from prowl.errors import EXPECTED
from prowl.mining.confirmed import reports
from prowl.web.play import messages
from prowl.web.play.game import Game
from prowl.web.play.game_models import GameModels, load_models, load_rules
from prowl.web.play.options import PlayOptions
from prowl.workspace import Workspace
from prowl.workspace.models import WORLD_MODEL
from world_model.envs.streams import Screens
from world_model.errors import NotFinite
from world_model.threads import one_thread

_LOG = logging.getLogger(__name__)
_ROUND_S, _REPORT_S, _REACTION_S, _MEASURED_TICKS = 60, 3, 0.7, 40
HOLD_S = 3  # A round's last frame stays this long, so that people see what happened and can report it.


class FrameSink(Protocol):
    """The room's thread calls these, and they never wait."""

    def offer(self, round_message: str, frame: bytes) -> None: ...

    def dismiss(self, reason: str) -> None: ...


@dataclass(eq=False)
class Client:
    """A client plays one seat, or watches it."""

    outlet: FrameSink
    slot: int
    plays: bool
    key: str  # Whoever has this may take over from the connection.
    held: list[int] = field(default_factory=list)
    tapped: list[int] = field(default_factory=list)  # These were pressed since the last tick, however briefly.
    serial: int = 0  # This numbers its last input.


class Room:
    """A room plays one round after another in its own thread, and sends each client its frames."""

    def __init__(self, workspace: Callable[[], Workspace], options: PlayOptions) -> None:
        self._workspace, self.options = workspace, options
        models = load_models(workspace(), options)
        self.spec, self.rules = models.world.model.spec, load_rules(workspace(), models.world.model.spec)
        self.rate = options.rate or self.rules.rate
        self.seats = [str(participant.name) for participant in self.spec.participants[: len(self.rules.pads)]]
        self._generator, self._round = torch.Generator(), 0
        self._generator.seed()
        self._clients: list[Client] = []
        self._changed, self._playing, self._closed = threading.Condition(), threading.Lock(), False
        self._ticks: deque[tuple[float, float]] = deque(maxlen=_MEASURED_TICKS)  # Each is a start and a duration.
        self._ended: Game | None = None
        self._loader = ThreadPoolExecutor(1, "play-loader")  # A slow store mustn't hold up the ticks.
        self._loading: Future[GameModels] | None = None
        self._begin(models)
        self._thread = threading.Thread(target=self._run, name="play", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
            for guest in self._clients:
                guest.outlet.dismiss("The game has closed.")
        self._thread.join()
        self._loader.shutdown()

    def lobby(self) -> Document:
        with self._changed:
            taken = {client.slot for client in self._clients if client.plays}
        seats = [
            {
                "name": name,
                "team": entity.team or "all",
                "taken": slot in taken,
                "goal": self.rules.goals.get(name, ""),
                "buttons": [{"label": button.label, "keys": button.keys} for button in pad.buttons],
            }
            for slot, (name, entity, pad) in enumerate(
                zip(self.seats, self.spec.entities, self.rules.pads, strict=False)
            )
        ]
        return {"world": self._workspace().world_name, "rate": self.rate, "seats": seats}

    def join(self, outlet: FrameSink, seat: str, plays: bool, key: str) -> Client:
        if seat not in self.seats:
            raise NotFound("There is no such seat.")
        guest = Client(outlet, self.seats.index(seat), plays, key)
        with self._changed:
            for holder in [other for other in self._clients if plays and other.plays and other.slot == guest.slot]:
                if not key or holder.key != key:
                    raise Refused("Someone else has that seat.")
                self._clients.remove(holder)
                holder.outlet.dismiss("You took this seat from somewhere else.")
            self._clients.append(guest)
            self._changed.notify()
        return guest

    def leave(self, guest: Client) -> None:
        """An agent has the seat from the next tick."""
        with self._changed:
            if guest in self._clients:
                self._clients.remove(guest)

    def press(self, guest: Client, held: list[int], serial: int) -> None:
        if any(button >= len(self.rules.pads[guest.slot].buttons) for button in held):
            raise NotFound("There is no such button.")
        with self._changed:
            pressed = [button for button in held if button not in guest.held]
            guest.tapped = list(dict.fromkeys([*guest.tapped, *pressed]))
            guest.held, guest.serial = held, serial

    def report(self, guest: Client) -> Document:
        """Hands the last seconds to the miner. Early in a round, it is the last one's end that they have seen."""
        with self._playing:
            just_begun = not self._game.ending and self._game.step < _REACTION_S * self.rate
            game, number = (self._ended, self._round - 1) if self._ended and just_begun else (self._game, self._round)
            last_step = game.step
            episode, version = game.recent(), game.models.versions[WORLD_MODEL]
        if episode is None:
            raise Refused("Nothing has happened in this round yet.")
        replayable = self.rules.restores or not episode.restored
        report = reports.submit(self._workspace(), episode, self.seats[guest.slot], version, replayable=replayable)
        return {"report": report, "round": number, "step": last_step}

    def _begin(self, models: GameModels) -> None:
        """Where the reference can only begin at a reset, a round is one of its episodes, kept as far as mining goes."""
        rate, limit = self.rate, self.spec.max_steps
        steps = self.options.round_steps or (max(limit, round(_ROUND_S * rate)) if self.rules.restores else limit)
        remembered = self._workspace().plain_config.mining.limit(limit)
        if self.rules.restores:
            remembered = min(remembered, math.ceil(_REPORT_S * rate))
        self._game, self._round = Game(models, steps, remembered, self._generator), self._round + 1
        self._screens = Screens(models.renderer) if models.renderer else None
        self._pictures: dict[int, bytes] = {}  # These show the present state, to each viewer.
        self._ticks_to_hold = math.ceil(HOLD_S * rate)
        self._round_message = messages.round_message(self._game, self.rules, self._round)

    @one_thread()
    def _run(self) -> None:
        due = 0.0
        while True:
            with self._changed:
                if not self._clients:
                    self._ticks.clear()
                self._changed.wait_for(lambda: self._closed or self._clients)
                if self._changed.wait_for(lambda: self._closed, due - time.monotonic()):
                    return
                inputs = {guest: ([*guest.held, *guest.tapped], guest.serial) for guest in self._clients}
                for guest in inputs:
                    guest.tapped = []
            began, period = time.monotonic(), 1 / self.rate
            due = due + period if began - due < period else began + period  # Lost ticks are never made up.
            try:
                self._tick(inputs, began)
            except Exception as error:
                _LOG.exception("The game failed.")
                self._game.abandon()
                self._ticks_to_hold = 0
                for guest in inputs:
                    self.leave(guest)
                    guest.outlet.dismiss(f"The game failed: {error if isinstance(error, EXPECTED) else 'see its log.'}")

    def _tick(self, inputs: dict[Client, tuple[list[int], int]], began: float) -> None:
        pads = self.rules.pads
        chosen = {guest.slot: pads[guest.slot].action(held) for guest, (held, _) in inputs.items() if guest.plays}
        with self._playing:
            self._advance(chosen)
        if viewers := sorted({guest.slot for guest in inputs} - self._pictures.keys()):
            self._pictures.update(zip(viewers, self._draw(viewers), strict=True))
        self._ticks.append((began, time.monotonic() - began))
        pace = self._pace() | {"taken": sorted(chosen)}
        for guest, (_, serial) in inputs.items():
            header = pace | messages.standing(self._game, guest.slot) | {"serial": serial}
            guest.outlet.offer(self._round_message, messages.pack_frame(header, self._pictures[guest.slot]))

    def _advance(self, chosen: dict[int, np.ndarray]) -> None:
        """Takes a step, holds an ended round's last frame while the newest champions load, or begins the next round."""
        if not self._game.ending:
            self._pictures.clear()
            try:
                self._game.tick(chosen)
            except NotFinite as error:
                _LOG.warning("Ending the round. %s", error)
                self._game.abandon()
        elif self._ticks_to_hold:
            self._ticks_to_hold -= 1
            self._loading = self._loading or self._loader.submit(self._newest_models)
        else:
            self._ended, loading, models = self._game, self._loading, self._game.models
            if loading and loading.done():
                self._loading = None
                models = loading.result()
            self._begin(models)

    def _draw(self, viewers: list[int]) -> list[bytes]:
        if self._screens:
            return list(map(messages.as_jpeg, self._screens.show(self._game.state, viewers)))
        return [messages.as_diagram(self._game)] * len(viewers)

    def _newest_models(self) -> GameModels:
        try:
            return load_models(self._workspace(), self.options, self._game.models)
        except EXPECTED as error:
            _LOG.warning("Playing on with the same versions. %s", error)
            return self._game.models

    def _pace(self) -> Document:
        span = self._ticks[-1][0] - self._ticks[0][0]
        return {
            "ticks_per_s": round((len(self._ticks) - 1) / span, 1) if span else None,
            "tick_ms": round(1000 * self._ticks[-1][1], 1),
        }
