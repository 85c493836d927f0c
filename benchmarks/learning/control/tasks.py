"""The benchmark's tasks. Each sets only the world, its action repeat and the budget."""

from dataclasses import dataclass

from prowl.errors import ProwlError

PROWL, OWN_PLAY, SAC, PPO = "prowl", "own_play", "sac", "ppo"
METHODS = {PROWL: (), OWN_PLAY: ("adversary.share=0", "mining.source=agents", "finetune.sampling=uniform")}


@dataclass(frozen=True)
class Task:
    name: str
    world: tuple[str, ...]  # settings
    real_steps: int
    seeds: int = 2
    episodes: int = 10  # test episodes at the end. The earlier points of a curve get a quarter as many.
    others: tuple[str, ...] = ()  # the methods that Prowl is compared with
    best: float | None = None  # the best published return, by which the area under its curve is scaled
    version_episodes: int = 0  # With these, the last ten versions and random play are tested too.
    test_steps: int | None = None  # where its published scores are for fewer steps than an episode has

    def settings(self, method: str, seed: int) -> list[str]:
        return [*self.world, *METHODS.get(method, ()), f"budget.real_steps={self.real_steps}", f"seed={seed}"]


def _deepmind_control(name: str, best: float, seeds: int = 2, others: tuple[str, ...] = ()) -> Task:
    world = (f"world.name=dm_control/{name}-v0", "world.action_repeat=2")
    return Task(name, world, 25_000, seeds, others=others, best=best)


DEEPMIND_CONTROL = (
    _deepmind_control("walker-walk", 962, others=(OWN_PLAY, SAC)),
    _deepmind_control("walker-run", 723),
    _deepmind_control("cheetah-run", 602, others=(OWN_PLAY,)),
    _deepmind_control("reacher-hard", 890),
    _deepmind_control("finger-spin", 948),
    _deepmind_control("cartpole-swingup_sparse", 744, 5, (OWN_PLAY,)),
    _deepmind_control("acrobot-swingup", 179, 5, (OWN_PLAY,)),
    _deepmind_control("hopper-stand", 507, 5, (OWN_PLAY,)),
)
MOUNTAIN_CAR, TRAFFIC = "MountainCarContinuous-v0", "cologne8"
HARD_TO_EXPLORE = (MOUNTAIN_CAR, "cartpole-swingup_sparse", "acrobot-swingup", "hopper-stand")
_TWO_AGENTS = ("world.kwargs.scenario=HalfCheetah", "world.kwargs.agent_conf=2x3")
TASKS = {
    task.name: task
    for task in (
        *DEEPMIND_CONTROL,
        Task(MOUNTAIN_CAR, (f"world.name={MOUNTAIN_CAR}",), 10_000, 5, others=(OWN_PLAY,), best=95),
        Task("Hopper-v5", ("world.name=Hopper-v5",), 50_000, version_episodes=4),
        Task("HalfCheetah-2x3", ("world.name=gymnasium_robotics.mamujoco_v1", *_TWO_AGENTS), 50_000),
        Task("highway-fast-v0", ("world.name=highway-fast-v0",), 5000, 3, episodes=30, others=(PPO,)),
        Task("LunarLander-v3", ("world.name=LunarLander-v3",), 30_000, episodes=30, version_episodes=10),
        Task("Foraging", ("world.name=lbforaging:Foraging-8x8-2p-2f-v3",), 25_000, episodes=200, version_episodes=60),
        Task("simple_spread", ("world.name=mpe2.simple_spread_v4",), 25_000, 1, episodes=200),
        Task("Pendulum-v1", ("world.name=Pendulum-v1",), 15_000, 3, episodes=30),
        Task("CartPole-v1", ("world.name=CartPole-v1",), 15_000, 3, episodes=20),
    )
}
# These need `world.python`, so they run only when they are named.
APART = {
    TRAFFIC: Task(TRAFFIC, ("world.name=sumo_rl:cologne8",), 10_000, episodes=4, version_episodes=1),
    "ANM6Easy-v0": Task(
        "ANM6Easy-v0", ("world.name=gym_anm:ANM6Easy-v0",), 5000, episodes=4, version_episodes=1, test_steps=192
    ),
}


def planned(names: list[str], methods: list[str], seeds: list[int]) -> list[tuple[Task, str, int]]:
    """The runs that these choices ask for, as task, method and seed. An empty choice takes all."""
    tasks = TASKS | APART
    for kind, given, known in (("task", names, tasks), ("method", methods, (PROWL, OWN_PLAY, SAC, PPO))):
        if unknown := [name for name in given if name not in known]:
            raise ProwlError(f"There is no {kind} {unknown[0]!r}. Choose from: {', '.join(known)}.")
    runs = [
        (task, method, seed)
        for task in (tasks[name] for name in names or TASKS)
        for method in (methods or (PROWL, *task.others))
        if method in METHODS or method in task.others
        for seed in seeds or range(task.seeds if method in METHODS else 1)
    ]
    if not runs:
        raise ProwlError("None of these tasks is run with that method. SAC runs on walker-walk, and PPO on highway.")
    return runs
