"""What each stage returns. The registry stores a result as a JSON document with the same keys."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Self

from infra.registry.tables import Document
from prowl.errors import ProwlError
from prowl.workspace import Workspace, cycles


@dataclass(frozen=True, kw_only=True)
class Result:
    """Give a new field a default, because older results lack it."""

    stage: ClassVar[str]
    seconds: float = 0.0
    by_variant: dict[str, Document] = field(default_factory=dict)  # With world.variants, this has each one's figures.

    def to_document(self) -> Document:
        return asdict(self)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        return cls(**{known.name: document[known.name] for known in fields(cls) if known.name in document})

    @classmethod
    def find(cls, workspace: Workspace, cycle: int) -> Self | None:
        """Returns this stage's result in a cycle, or None if the stage hasn't finished."""
        document = cycles.result_of(workspace, cycle, cls.stage)
        return None if document is None else cls.from_document(document)

    @classmethod
    def of(cls, workspace: Workspace, cycle: int) -> Self:
        """Returns this stage's result in a cycle that must have reached it."""
        if not (result := cls.find(workspace, cycle)):
            raise ProwlError(f"{cycles.cycle_name(cycle)} hasn't reached {cls.stage} yet. Run the whole cycle job.")
        return result


@dataclass(frozen=True, kw_only=True)
class _Training(Result):
    """These fields describe a DeepSpeed training, and the version that it made."""

    version: int
    losses: list[float] = field(default_factory=list)
    device: str = "cpu"
    ranks: int = 1
    zero_stage: int = 0


@dataclass(frozen=True, kw_only=True)
class _WorldModel(_Training):
    """These fields describe a world model on validation episodes."""

    error: float | None = None
    miss_rate: float | None = None
    validation_episodes: int = 0
    bf16: bool = False
    regressed: bool = False
    info_errors: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _SelfPlay(Result):
    """These fields describe self-play. If it was skipped, `skipped` says why and `version` is 0."""

    skipped: str | None = None
    version: int = 0
    imagined_steps: int = 0
    curves: Document = field(default_factory=dict)
    device: str = "cpu"
    devices: Any = None
    rating: float | None = None
    league: list[Document] = field(default_factory=list)
    adversary_share: float = 0.0  # of the next cycle's mining steps
    adversary_kl: float | None = None  # from these agents, in nats for each action, where PPO holds it near them


@dataclass(frozen=True, kw_only=True)
class _Returns(Result):
    """These fields describe the agents' evaluation episodes, which are all whole. Returns are by team."""

    episodes: int = 0
    episode_limit: int | None = None
    real_return: dict[str, float] | None = None
    imagined_return: dict[str, float] | None = None
    baseline_return: dict[str, float] | None = None
    failed_share: float = 0.0  # of the episodes, in which the simulator failed
    infos: dict[str, float] = field(default_factory=dict)
    own_metrics: dict[str, float] = field(default_factory=dict)  # from extensions.metrics
    agents_findings: list[Document] = field(default_factory=list)
    episode_steps: int = 0  # what a whole episode is expected to take
    verdict_steps: int = 0  # the same, for all those that a verdict needs
    # These go into the record of a world with one team. `returns` are by version of the agents, in the order played.
    returns: dict[str, list[float]] = field(default_factory=dict)
    variants_played: dict[str, list[str]] = field(default_factory=dict)  # the variant of each of those episodes
    failed: dict[str, list[bool]] = field(default_factory=dict)  # whether the simulator failed in each
    imagined_score: dict[str, float] = field(default_factory=dict)  # the version's return from the model's own resets


@dataclass(frozen=True, kw_only=True)
class CapturesResult(Result):
    """The captures complete the world's spec. `program` is the version of a compiled reference."""

    stage = "captures"
    spec: Document
    episodes: int
    steps: int
    imported_steps: int = 0
    program: str | None = None
    mean_return: float | None = None
    fork: Document | None = None  # a `ForkRecord`, if the base was inherited


@dataclass(frozen=True, kw_only=True)
class BaseWorldModelResult(_WorldModel):
    """The first world model is flagged if it doesn't beat predicting that nothing changes."""

    stage = "base_world_model"
    flagged: bool = False
    world_model_findings: list[Document] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class BaseAgentsResult(_SelfPlay, _Returns):
    """The first agents are flagged if they don't beat random play."""

    stage = "base_agents"
    flagged: bool = False


@dataclass(frozen=True, kw_only=True)
class FailureSetResult(Result):
    """Mining gives a failure set, and `buffer` is the digest of the PAT buffer that took it in."""

    stage = "failure_set"
    failure_set: int
    failures: int
    buffer: str
    buffer_size: int = 0
    exploits: int = 0
    threshold: float = 0.0
    by_finder: dict[str, int] = field(default_factory=dict)
    imported_steps: int = 0
    # These are given only with a reference.
    replayed: int = 0
    explored: dict[str, list[float]] = field(
        default_factory=dict
    )  # returns of whole episodes, by version of the agents
    adversary: Document | None = None
    reports: dict[str, int] = field(default_factory=dict)
    changes: Document | None = None  # in a fork: how its simulator differs from the source's
    # These are given only without one.
    scored: int = 0
    unconfirmed_suspects: int = 0
    suspects: Document | None = None


@dataclass(frozen=True, kw_only=True)
class WorldModelResult(_WorldModel):
    """Fine-tuning gives a version, and `buffer` is the digest of the PAT buffer as that version scores it."""

    stage = "world_model"
    buffer: str
    base_error: float | None = None
    faults_left: list[int] = field(default_factory=list)  # failures with little regret now, whose faults remain


@dataclass(frozen=True, kw_only=True)
class AgentsResult(_SelfPlay):
    """`world_model` is the version that the agents trained in."""

    stage = "agents"
    world_model: int = 0


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(_Returns):
    """`verdicts` says for each model whether its candidate passed, failed or was inconclusive."""

    stage = "evaluation"
    verdicts: dict[str, str]
    world_model_findings: list[Document] = field(default_factory=list)
    skipped: str | None = None


@dataclass(frozen=True, kw_only=True)
class PromotionResult(Result):
    """An outcome is "promoted", "held" for a person to decide, or the verdict that stopped the candidate."""

    stage = "promotion"
    outcomes: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class RendererResult(_Training):
    """The renderer is trained, judged and promoted in one stage."""

    stage = "renderer"
    outcome: str
    autoencoder_loss: float | None = None
    psnr_db: float | None = None
    entity_psnr_db: float | None = None
    flagged: bool = False
    renderer_findings: list[Document] = field(default_factory=list)
    changed_psnr_db: float | None = None


@dataclass(frozen=True, kw_only=True)
class TestReportResult(Result):
    """`agents` and `world_model` are the champions that were tested, and `recorded` is their episodes' digest."""

    __test__ = False  # This isn't a test case, whatever pytest makes of its name.
    stage = "test_report"
    episodes: int
    agents: int
    world_model: int
    real_return: dict[str, float] | None = None
    baseline_return: dict[str, float] | None = None
    error: float | None = None
    base_error: float | None = None
    recorded: str = ""
    failed_share: float = 0.0  # of the episodes, in which the simulator failed
    baseline_failed_share: float = 0.0
    baseline_gains: list[float] = field(default_factory=list)  # over the baseline, on each seed that both finished
