"""Adds each version's regret on each failure, so that a rollback can take back what a version fixed."""

import sqlalchemy as sql
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "prowl_failure_scores",
        sql.Column("workspace", sql.String(32), primary_key=True),
        *(sql.Column(name, sql.BigInteger, primary_key=True, autoincrement=False) for name in ("episode", "version")),
        sql.Column("regret", sql.Double, nullable=False),
        sql.Column("created", sql.DateTime(timezone=True), nullable=False),
    )
