"""These messages go over a play socket. docs/play.md describes the protocol."""

import io
import json
import struct
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from infra.registry.tables import Document
from prowl.web import replays
from prowl.web.play.game import Game
from prowl.web.play.game_models import Rules

_Count = Annotated[int, Field(ge=0, lt=2**53)]
_HEALTH = "health"


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Input(_Message):
    type: Literal["input"]
    held: Annotated[list[_Count], Field(max_length=16)]  # The buttons come in the order pressed.
    serial: _Count


class Received(_Message):
    type: Literal["received"]


class LookedWrong(_Message):
    type: Literal["looked_wrong"]


FROM_CLIENT: TypeAdapter[Input | Received | LookedWrong] = TypeAdapter(
    Annotated[Input | Received | LookedWrong, Field(discriminator="type")]
)


def round_message(game: Game, rules: Rules, number: int) -> str:
    """Describes what holds for a whole round, including whether its frames are generated."""
    models, spec = game.models, game.spec
    places = models.world.starts.values_BNF[models.world.starts.alive_BN][:, spec.position_columns[:2]]
    scene = replays.scene_on(spec, game.state.tiles_BXY[0].numpy(), rules.labels)
    bounds = [float(places.min()), float(places.max())] if places.numel() and places.max() > places.min() else [-1, 1]
    return json.dumps(
        {
            "type": "round",
            "round": number,
            "steps": game.steps,
            "versions": models.versions,
            "picture": "generated" if models.renderer else "diagram",
            "has_frames": rules.has_frames,
            "mark": rules.mark,
            "scene": scene | {"bounds": bounds},
        }
    )


def standing(game: Game, slot: int) -> Document:
    """Describes how one participant is doing. Its health is the property of that name, if its kind has one."""
    spec, kind = game.spec, game.spec.entities[slot].kind
    has_health = any(declared.name == _HEALTH for declared in spec.kind(kind).properties)
    return {
        "step": game.step,
        "present": bool(game.state.alive_BN[0, slot]),
        "health": float(game.state.values_BNF[0, slot, spec.span(kind, _HEALTH)[0]]) if has_health else None,
        "score": round(float(game.scores_P[slot]), 2),
        "reward": float(f"{game.rewards_P[slot]:.3g}"),
        "ending": game.ending,
    }


def as_jpeg(frame: np.ndarray) -> bytes:
    data = io.BytesIO()
    Image.fromarray(frame).save(data, "JPEG", quality=92, subsampling=0)
    return data.getvalue()


def as_diagram(game: Game) -> bytes:
    values, alive = game.state.values_BNF[0].numpy(), game.state.alive_BN[0].tolist()
    return json.dumps({"values": replays.rounded(values), "alive": alive}, separators=(",", ":")).encode()


def pack_frame(header: Document, picture: bytes) -> bytes:
    text = json.dumps(header).encode()
    return struct.pack(">I", len(text)) + text + picture


def unpack_frame(data: bytes) -> tuple[Document, bytes]:
    end = 4 + struct.unpack_from(">I", data)[0]
    return json.loads(data[4:end]), data[end:]
