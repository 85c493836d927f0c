"""The benchmark's tasks are those where a search should help most: crashes, a rare hazard and a changed simulator."""

from dataclasses import dataclass

from prowl.errors import ProwlError

_WORLDS = "benchmarks.learning.mining.worlds"
OWN_PLAY, DEFAULT = "uniform", "default"
ARMS = {
    OWN_PLAY: ("mining.source=agents", "finetune.sampling=uniform"),
    DEFAULT: (),
}
FORK_SHARE = 0.2  # A fork gets this share of a fresh run's real steps.


@dataclass(frozen=True)
class Task:
    """A task with a `change` trains one workspace first, and its arms are forks of that into the changed world."""

    name: str
    world: str
    real_steps: int
    episodes: int  # The agents of each arm play this many test episodes.
    change: tuple[str, ...] = ()

    def settings(self, seed: int) -> list[str]:
        return [
            f"world.name={self.world}",
            f"budget.real_steps={self.real_steps}",
            f"test.episodes={self.episodes}",
            f"seed={seed}",
        ]


TASKS = {
    task.name: task
    for task in (
        Task("highway", "highway-fast-v0", 5000, 50),
        Task("pit", f"{_WORLDS}:Pit", 6000, 500),
        Task("pendulum", f"{_WORLDS}:pendulum", 5000, 40, change=("world.kwargs.reversed_share=0.25",)),
    )
}


def chosen(names: list[str], overrides: list[str]) -> list[Task]:
    """Returns the named tasks, or all of them. It refuses a setting that the tasks, arms or seeds would replace."""
    if unknown := [name for name in names if name not in TASKS]:
        raise ProwlError(f"There is no task {unknown[0]!r}. Choose from: {', '.join(TASKS)}.")
    own = {"seed", "world.name", "store.url", "registry.url", *(key.partition("=")[0] for key in ARMS[OWN_PLAY])}
    if clash := [key for override in overrides if (key := override.partition("=")[0].strip()) in own]:
        raise ProwlError(f"This benchmark sets {clash[0]} itself. Choose runs with --task and --seed.")
    return [TASKS[name] for name in dict.fromkeys(names or TASKS)]
