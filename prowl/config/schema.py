"""Every setting, with its default, range and description."""

from dataclasses import dataclass, field
from typing import Any

from agents.settings import AdversaryConfig, AgentsConfig
from prowl.config.compiling import CompileConfig, LlmConfig
from prowl.config.world import PoliciesConfig, WorldConfig
from world_model import families
from world_model.settings import FinetuneConfig, ModelSize, RendererConfig, setting

NO_REFERENCE = "captures"  # as world.name
COMPILED = "compiled:"  # begins the name of a compiled world, as world.name and in the registry
IN_MEMORY = "callable:"  # begins the name of a callable that was given to prowl.train, and can't be imported


@dataclass
class CapturesConfig:
    imported: str = setting(
        "add", "Whether imported captures add to the first collection, or replace it.", choices=("add", "replace")
    )
    scored_steps: int = setting(
        20_000, "With no reference: recorded steps that each cycle searches for failures.", 1, 10**9
    )
    suspects: int = setting(24, "With no reference: imagined suspects that each cycle lists.", 0, 1000)
    penalty: float = setting(
        1.0, "With no reference: what agents pay for the model's disagreement, in deviations of a reward.", 0, 1000
    )


@dataclass
class BudgetConfig:
    real_steps: int | None = setting(None, "The cap on real steps. Unset, it is per_cycle times cycles.", 1, 10**12)
    per_cycle: int = setting(
        1000, "Real steps in a cycle. A workspace that begins with a cap gets 7 times the cap's square root.", 1, 10**12
    )
    captures_share: float | None = setting(
        None, "Share of the first budget that goes to captures. Unset, they get one cycle's steps.", 0.001, 0.8
    )
    paused: bool = setting(
        False, "Whether cycles take no real step. They train on stored episodes, and judge the agents in imagination."
    )


@dataclass
class MiningConfig:
    source: str = setting(
        "screens",
        "Where new real steps come from: screens (mining), agents (their unscreened play) or captures (passive play).",
        choices=("screens", "agents", "captures"),
    )
    candidates: int = setting(3, "Starts screened in imagination for each one replayed. Each takes a reset.", 1, 100)
    tries: int = setting(4, "Episodes imagined from each start, or fewer in a large world.", 1, 100)
    random_share: float = setting(
        0.25, "Share of replays from resets that are chosen at random, not by a screen.", 0, 1
    )
    max_steps: int = setting(100_000, "The longest episode that the miner plays.", 1, 100_000)
    quantile: float = setting(
        0.75, "A failure's regret is above this quantile, of the replays or of validation episodes.", 0, 1
    )
    min_regret: float = setting(0.004, "Regret below this is never a failure.", 0, 100)
    tolerance: float = setting(0.1, "The error, in standard deviations, at which a prediction has diverged.", 1e-6, 10)
    forgive_chance: bool = setting(True, "Whether the world's own randomness is left out of regret.")
    exploit_margin: float = setting(
        1.0, "An exploit's imagined return is this many standard deviations above its real one.", 0.01, 1000
    )
    lookahead: int | None = setting(
        None,
        "Futures imagined to steer a real episode, or fewer in a large world. With 0 it is only replayed. "
        "Unset: 32 where an adapter gives positions, and otherwise 0.",
        0,
        4096,
    )
    snapshot_share: float = setting(
        0.8, "Where the reference can restore a state, the share of the screens' steps that start from one.", 0, 1
    )
    snapshot_steps: int = setting(10, "Steps played from each restored state.", 1, 100_000)
    labels: dict[str, Any] = setting({}, "Your names for columns and actions, with which failures are explained.")

    def limit(self, episode_steps: int) -> int:
        return min(self.max_steps, episode_steps)

    def futures(self, has_positions: bool) -> int:
        """Steering is costly, and what it has been shown to find is contacts."""
        return 32 * has_positions if self.lookahead is None else self.lookahead


@dataclass
class BufferConfig:
    capacity: int = setting(256, "Failures that the PAT buffer holds.", 1, 10**6)
    motion_weight: float = setting(0.2, "Weight of motion error in a failure's score.", 0, 10)
    variety: float = setting(0.5, "How far a failure's score falls as better ones of its kind pile up.", 0, 10)
    staleness: float = setting(0.2, "Share of sampling that goes by time since last drawn, not by score.", 0, 1)
    cycles: float = setting(
        2.0, "It holds no more failures than this many cycles replay, which keeps a cycle's cost level.", 0.1, 10**6
    )


@dataclass
class PromotionConfig:
    mode: str = setting(
        "auto", "auto promotes what passes the rules; manual leaves it to a person.", choices=("auto", "manual")
    )
    confidence: float = setting(0.9, "One-sided confidence that a world model's rules need.", 0.5, 0.9999)
    agents_confidence: float = setting(0.7, "The same for agents, whose evidence costs real steps.", 0.5, 0.9999)
    captures_margin: float = setting(
        0.1, "How much worse, as a share, a world model may be on ordinary captures.", 0, 100
    )
    min_pairs: int = setting(3, "With fewer paired samples a rule is inconclusive.", 2, 10**6)
    require_baseline: bool = setting(False, "Whether agents must beat policies.baseline to be promoted.")
    regression_margin: float = setting(
        0.5, "How much more regret than its parent, as a share, a world model may have and still be played in.", 0, 100
    )


@dataclass
class AutomationConfig:
    cron: str = setting("0 * * * *", "When the Dagster schedule starts a cycle: five cron fields.")
    timezone: str = setting("UTC", "The time zone of automation.cron, such as Europe/Berlin.")
    patience: int = setting(
        10, "Automation stops after this many cycles in which nothing was shown to improve.", 1, 100_000
    )


@dataclass
class TestConfig:
    episodes: int | None = setting(
        None,
        "Episodes for the closing report. They are outside the budget and steer nothing. Unset, there are 1 to 20, "
        "which take at most a fifth as many steps as the budget.",
        0,
        10**6,
    )


@dataclass
class StoreConfig:
    url: str = setting("auto", "The object store: auto, minio, folder or s3://bucket/prefix.")
    endpoint: str | None = setting(None, "The S3 server's address. Unset, it is AWS_ENDPOINT_URL, or else AWS.")


@dataclass
class RegistryConfig:
    url: str | None = setting(None, "An SQLAlchemy URL. Unset, it is an SQLite file in the workspace.")


@dataclass
class RayConfig:
    address: str | None = setting(None, "An existing Ray cluster. Unset, a private one lasts for the run.")


@dataclass
class RecoveryConfig:
    checkpoint_s: float = setting(60.0, "Seconds between the checkpoints of a training stage.", 0, 10**7)
    patience_s: float = setting(60.0, "How long a run waits for a server, or for a lost Ray node.", 0, 10**7)
    retries: int = setting(3, "Times that work is tried again after losing a worker or a server.", 0, 100)


@dataclass
class LoggingConfig:
    tensorboard: str | None = setting(None, "A folder for TensorBoard's event files, or true for one in the workspace.")
    mlflow: str | None = setting(
        None, "MLflow's tracking URI or a folder. true means MLFLOW_TRACKING_URI, or else a folder in the workspace."
    )
    wandb: str | None = setting(None, "A Weights & Biases project, as PROJECT or ENTITY/PROJECT. true means prowl.")
    world_kwargs: bool = setting(
        False, "Whether trackers and exported model cards show the text in world.kwargs, which may hold secrets."
    )


@dataclass
class ExtensionsConfig:
    screens: dict[str, Any] = setting({}, "Your own screens for the miner, as NAME: module:callable.")
    world_rules: dict[str, Any] = setting({}, "Your own promotion rules for world models, in the same form.")
    agent_rules: dict[str, Any] = setting({}, "Your own promotion rules for agents, in the same form.")
    metrics: dict[str, Any] = setting({}, "Your own figures for the agents' real episodes, in the same form.")

    @property
    def targets(self) -> dict[str, Any]:
        """Returns each `module:callable` by its setting's key. One that is set to null is off."""
        tables = vars(self).items()
        return {
            f"extensions.{kind}.{name}": target
            for kind, table in tables
            for name, target in table.items()
            if target is not None
        }


@dataclass
class Config:
    cycles: int = setting(12, "Cycles to complete. With budget.real_steps, as many as it pays for.", 1, 100_000)
    effort: float = setting(
        1.0,
        "Multiplies the preset's gradient steps and imagined steps. Unset, it is up to 2.5 for short cycles, grows "
        "with long ones, and is half of that with over 16 entities.",
        0.001,
        1000,
    )
    seed: int = setting(0, "Seeds everything.", 0, 2**32 - 1)
    world: WorldConfig = field(default_factory=WorldConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    model: ModelSize = field(default_factory=ModelSize)
    finetune: FinetuneConfig = field(default_factory=FinetuneConfig)
    agents: AgentsConfig = field(default_factory=AgentsConfig)
    mining: MiningConfig = field(default_factory=MiningConfig)
    adversary: AdversaryConfig = field(default_factory=AdversaryConfig)
    buffer: BufferConfig = field(default_factory=BufferConfig)
    promotion: PromotionConfig = field(default_factory=PromotionConfig)
    automation: AutomationConfig = field(default_factory=AutomationConfig)
    test: TestConfig = field(default_factory=TestConfig)
    store: StoreConfig = field(default_factory=StoreConfig)
    registry: RegistryConfig = field(default_factory=RegistryConfig)
    ray: RayConfig = field(default_factory=RayConfig)
    renderer: RendererConfig = field(default_factory=RendererConfig)
    recovery: RecoveryConfig = field(default_factory=RecoveryConfig)
    policies: PoliciesConfig = field(default_factory=PoliciesConfig)
    captures: CapturesConfig = field(default_factory=CapturesConfig)
    llm: LlmConfig = field(default_factory=LlmConfig)
    compile: CompileConfig = field(default_factory=CompileConfig)
    logging: LoggingConfig = field(default_factory=LoggingConfig)
    extensions: ExtensionsConfig = field(default_factory=ExtensionsConfig)

    @property
    def offline(self) -> bool:
        return self.world.name == NO_REFERENCE

    @property
    def family(self) -> families.Family:
        return families.named(self.model.architecture)

    @property
    def own_policies(self) -> list[str]:
        return list(filter(None, (self.policies.captures, self.policies.opponent, self.policies.baseline)))
