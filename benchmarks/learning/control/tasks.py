"""The benchmark's tasks. Each sets only the world, its action repeat and the budget."""

from dataclasses import dataclass

from prowl.errors import ProwlError

PROWL, SAC, PPO = "prowl", "sac", "ppo"


@dataclass(frozen=True)
class Task:
    name: str
    world: tuple[str, ...]  # settings
    real_steps: int
    seeds: int
    episodes: int = 10  # test episodes at the end. The earlier points of a curve get a quarter as many.
    baseline: str | None = None

    def settings(self, seed: int) -> list[str]:
        """The run's own closing test is left out, because the benchmark plays its own test episodes."""
        return [*self.world, f"budget.real_steps={self.real_steps}", f"seed={seed}", "test.episodes=0"]


def _deepmind_control(name: str, baseline: str | None = None) -> Task:
    return Task(name, (f"world.name=dm_control/{name}-v0", "world.action_repeat=2"), 50_000, 2, baseline=baseline)


DEEPMIND_CONTROL = (
    _deepmind_control("cartpole-swingup"),
    _deepmind_control("cheetah-run"),
    _deepmind_control("finger-spin"),
    _deepmind_control("walker-walk", SAC),
)
_TWO_AGENTS = ("world.kwargs.scenario=HalfCheetah", "world.kwargs.agent_conf=2x3")
TASKS = {
    task.name: task
    for task in (
        *DEEPMIND_CONTROL,
        Task("Hopper-v5", ("world.name=Hopper-v5",), 50_000, 2),
        Task("HalfCheetah-2x3", ("world.name=gymnasium_robotics.mamujoco_v1", *_TWO_AGENTS), 50_000, 2),
        Task("highway-fast-v0", ("world.name=highway-fast-v0",), 5000, 3, episodes=30, baseline=PPO),
        Task("Pendulum-v1", ("world.name=Pendulum-v1",), 15_000, 3, episodes=30),
        Task("CartPole-v1", ("world.name=CartPole-v1",), 15_000, 3, episodes=20),
    )
}


def planned(names: list[str], methods: list[str], seeds: list[int]) -> list[tuple[Task, str, int]]:
    """The runs that these choices ask for, as task, method and seed. An empty choice takes all."""
    for kind, given, known in (("task", names, TASKS), ("method", methods, (PROWL, SAC, PPO))):
        if unknown := [name for name in given if name not in known]:
            raise ProwlError(f"There is no {kind} {unknown[0]!r}. Choose from: {', '.join(known)}.")
    runs = [
        (task, method, seed)
        for task in (TASKS[name] for name in names or TASKS)
        for method in (PROWL, task.baseline)
        if method and (not methods or method in methods)
        for seed in seeds or range(task.seeds if method == PROWL else 1)
    ]
    if not runs:
        raise ProwlError("None of these tasks is run with that method. SAC runs on walker-walk, and PPO on highway.")
    return runs
