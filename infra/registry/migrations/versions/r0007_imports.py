"""Imported captures."""

import sqlalchemy as sql
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "prowl_imports",
        sql.Column("workspace", sql.String(32), primary_key=True),
        sql.Column("id", sql.BigInteger, primary_key=True, autoincrement=False),
        *(sql.Column(name, sql.Text, nullable=False) for name in ("source", "manifest")),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in ("episodes", "steps")),
        sql.Column("cycle", sql.BigInteger),
        sql.Column("created", sql.DateTime(timezone=True), nullable=False),
    )
