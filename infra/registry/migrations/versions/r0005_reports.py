"""What people in live play said looked wrong."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "prowl_reports",
        sql.Column("workspace", sql.String(32), primary_key=True),
        sql.Column("id", sql.BigInteger, primary_key=True, autoincrement=False),
        *(sql.Column(name, sql.Text, nullable=False) for name in ("seat", "digest", "state")),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in ("world_model", "steps")),
        *(sql.Column(name, sql.BigInteger) for name in ("cycle", "episode")),
        sql.Column("created", sql.DateTime(timezone=True), nullable=False),
    )
