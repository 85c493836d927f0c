"""These are the registry's tables. Every row belongs to one workspace. A change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, DateTime, Double, Index, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

Document = dict[str, Any]


def _now() -> datetime:
    return datetime.now(UTC)


class Row(MappedAsDataclass, DeclarativeBase, kw_only=True):
    type_annotation_map = {Document: JSON, int: BigInteger, float: Double, str: Text}  # noqa: RUF012

    workspace: Mapped[str] = mapped_column(String(32), primary_key=True, sort_order=-1, init=False)
    created: Mapped[datetime] = mapped_column(DateTime(timezone=True), default_factory=_now, init=False)


class Cycle(Row):
    """Cycle 0 is the base: the captures and the first versions."""

    __tablename__ = "prowl_cycles"

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]  # "open", then "complete"
    plan: Mapped[Document]  # its real steps by purpose, and the versions that it began with


class StageResult(Row):
    """This row is written with whatever the stage registered, so that the stage happens once."""

    __tablename__ = "prowl_stage_results"

    cycle: Mapped[int] = mapped_column(primary_key=True)
    stage: Mapped[str] = mapped_column(primary_key=True)
    result: Mapped[Document]


class Spending(Row):
    __tablename__ = "prowl_ledger"

    cycle: Mapped[int] = mapped_column(primary_key=True)
    purpose: Mapped[str] = mapped_column(primary_key=True)
    steps: Mapped[int]


class StoredObject(Row):
    __tablename__ = "prowl_objects"

    digest: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    label: Mapped[str]


class EpisodeBatch(Row):
    __tablename__ = "prowl_episode_batches"

    first_episode: Mapped[int] = mapped_column(primary_key=True)
    episodes: Mapped[int]
    steps: Mapped[int]
    cycle: Mapped[int]
    purpose: Mapped[str]
    digest: Mapped[str]
    validation_steps: Mapped[int | None] = mapped_column(default=None)  # unknown for batches from before schema 0004


class FailureSet(Row):
    __tablename__ = "prowl_failure_sets"

    id: Mapped[int] = mapped_column(primary_key=True)
    cycle: Mapped[int]
    count: Mapped[int]
    manifest: Mapped[str]


class FailureCase(Row):
    """This is one failure of a set. Its status follows rescoring, and people may mark it."""

    __tablename__ = "prowl_failure_cases"
    # One for each sort order. Each holds every filter too, so that paging and counting read nothing else.
    __table_args__ = tuple(
        Index(
            f"prowl_failure_cases_by_{name}",
            *dict.fromkeys(("workspace", name, "episode", "cycle", "finder", "kind", "status", "pinned", "dismissed")),
        )
        for name in ("cycle", "finder", "kind", "status", "regret", "latest_regret", "diverged_at")
    )

    episode: Mapped[int] = mapped_column(primary_key=True)
    cycle: Mapped[int]
    finder: Mapped[str]
    kind: Mapped[str]
    regret: Mapped[float]  # when it was found
    threshold: Mapped[float]
    diverged_at: Mapped[int]
    x: Mapped[float | None]
    y: Mapped[float | None]
    latest_regret: Mapped[float]
    scored_by: Mapped[int]  # the version of the world model behind `latest_regret`, or 0 if that was withdrawn
    status: Mapped[str] = mapped_column(default="open")  # or "fixed" or "regressed"
    fixed_in: Mapped[int | None] = mapped_column(default=None)
    pinned: Mapped[bool] = mapped_column(default=False)
    dismissed: Mapped[bool] = mapped_column(default=False)
    note: Mapped[str] = mapped_column(default="")


class FailureScore(Row):
    """This is the regret of one version of the world model on one failure."""

    __tablename__ = "prowl_failure_scores"

    episode: Mapped[int] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    regret: Mapped[float]


class Report(Row):
    """This holds some imagined seconds of live play that looked wrong to someone, and the miner's finding."""

    __tablename__ = "prowl_reports"

    id: Mapped[int] = mapped_column(primary_key=True)
    seat: Mapped[str]
    world_model: Mapped[int]
    steps: Mapped[int]
    digest: Mapped[str]
    state: Mapped[str]  # "waiting", and then "confirmed", "agreed" or "unreproducible"
    cycle: Mapped[int | None] = mapped_column(default=None)
    episode: Mapped[int | None] = mapped_column(default=None)  # its replay


class Version(Row):
    """A version of a model never changes once it is registered."""

    __tablename__ = "prowl_versions"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    cycle: Mapped[int]
    digest: Mapped[str]  # of its weights
    manifest: Mapped[str]
    metrics: Mapped[Document]
    lineage: Mapped[Document]

    @property
    def ref(self) -> str:
        return f"{self.name}@v{self.version}"


class Alias(Row):
    __tablename__ = "prowl_aliases"

    name: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int]


class Judgement(Row):
    """This records how a version did by the promotion rules, against one champion (0 for none)."""

    __tablename__ = "prowl_judgements"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    against: Mapped[int] = mapped_column(primary_key=True)
    verdict: Mapped[str]  # "passed", "failed" or "inconclusive"
    evidence: Mapped[Document]


class LogEntry(Row):
    """The promotion log is append-only. Two changes that race claim the same `sequence`, and one of them fails."""

    __tablename__ = "prowl_promotion_log"

    name: Mapped[str] = mapped_column(primary_key=True)
    sequence: Mapped[int] = mapped_column(primary_key=True)
    action: Mapped[str]  # "promote", "force" or "rollback"
    version: Mapped[int]  # the champion afterwards
    previous: Mapped[int | None]
    actor: Mapped[str]
    reason: Mapped[str]


class TrainingState(Row):
    """This is a checkpoint from inside a stage. It goes when the stage ends."""

    __tablename__ = "prowl_training_states"

    name: Mapped[str] = mapped_column(primary_key=True)
    sequence: Mapped[int] = mapped_column(primary_key=True)
    cycle: Mapped[int]
    job: Mapped[str]  # a digest of what was being trained, and how
    digest: Mapped[str]


class Pruned(Row):
    """This marks a version whose weights `prowl gc` has removed. Its record stays."""

    __tablename__ = "prowl_pruned"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)


class CaptureImport(Row):
    """Imported recordings wait here until a stage adds their batches to the episodes."""

    __tablename__ = "prowl_imports"

    id: Mapped[int] = mapped_column(primary_key=True)
    source: Mapped[str]  # the name of the file or dataset
    episodes: Mapped[int]
    steps: Mapped[int]
    manifest: Mapped[str]
    cycle: Mapped[int | None] = mapped_column(default=None)  # that took them in
