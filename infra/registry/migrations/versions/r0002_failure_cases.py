"""One row for each failure, so that they can be listed, rescored and marked."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    required = {
        sql.BigInteger: ("cycle", "diverged_at", "scored_by"),
        sql.Text: ("finder", "kind", "status", "note"),
        sql.Double: ("regret", "threshold", "latest_regret"),
        sql.Boolean: ("pinned", "dismissed"),
    }
    op.create_table(
        "prowl_failure_cases",
        sql.Column("workspace", sql.String(32), primary_key=True),
        sql.Column("episode", sql.BigInteger, primary_key=True, autoincrement=False),
        *(sql.Column(name, kind, nullable=False) for kind, names in required.items() for name in names),
        sql.Column("x", sql.Double),
        sql.Column("y", sql.Double),
        sql.Column("fixed_in", sql.BigInteger),
        sql.Column("created", sql.DateTime(timezone=True), nullable=False),
    )
