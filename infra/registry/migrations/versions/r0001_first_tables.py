"""The first tables."""

from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None

NUMBER, TEXT, JSON = sql.BigInteger, sql.Text, sql.JSON


def _table(name: str, key: dict[str, Any], columns: dict[str, Any], nullable: tuple[str, ...] = ()) -> None:
    op.create_table(
        f"prowl_{name}",
        sql.Column("workspace", sql.String(32), primary_key=True),
        *(sql.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *(sql.Column(column, kind, nullable=column in nullable) for column, kind in columns.items()),
        sql.Column("created", sql.DateTime(timezone=True), nullable=False),
    )


def upgrade() -> None:
    _table("cycles", {"id": NUMBER}, {"state": TEXT, "plan": JSON})
    _table("stage_results", {"cycle": NUMBER, "stage": TEXT}, {"result": JSON})
    _table("ledger", {"cycle": NUMBER, "purpose": TEXT}, {"steps": NUMBER})
    _table("objects", {"digest": TEXT}, {"size": NUMBER, "label": TEXT})
    _table(
        "episode_batches",
        {"first_episode": NUMBER},
        {"episodes": NUMBER, "steps": NUMBER, "cycle": NUMBER, "purpose": TEXT, "digest": TEXT},
    )
    _table("failure_sets", {"id": NUMBER}, {"cycle": NUMBER, "count": NUMBER, "manifest": TEXT})
    _table(
        "versions",
        {"name": TEXT, "version": NUMBER},
        {"cycle": NUMBER, "digest": TEXT, "manifest": TEXT, "metrics": JSON, "lineage": JSON},
    )
    _table("aliases", {"name": TEXT, "alias": TEXT}, {"version": NUMBER})
    _table("judgements", {"name": TEXT, "version": NUMBER, "against": NUMBER}, {"verdict": TEXT, "evidence": JSON})
    _table(
        "promotion_log",
        {"name": TEXT, "sequence": NUMBER},
        {"action": TEXT, "version": NUMBER, "previous": NUMBER, "actor": TEXT, "reason": TEXT},
        nullable=("previous",),
    )
