"""Every stored format, with the versions that this release reads. It writes the last of each."""

from world_model.errors import FormatError

READABLE: dict[str, tuple[int, ...]] = {
    "workspace": (1, 2),
    "episodes": (1,),
    "world_model": (1, 2, 3),
    "agents": (1, 2, 3),
    "renderer": (1,),
    "video_renderer": (1,),
    "failure_set": (1,),
    "pat_buffer": (1,),
    "training_state": (1,),
    "import": (1,),
    "captures_spec": (1,),
    "compiled_world": (1,),
}


def current(name: str) -> int:
    return READABLE[name][-1]


def require_readable(name: str, version: object) -> None:
    if version not in READABLE[name]:
        raise FormatError(
            f"This {name} has format {version!r}, and this release of Prowl reads "
            f"{', '.join(map(str, READABLE[name]))}. Upgrade Prowl to open it."
        )
