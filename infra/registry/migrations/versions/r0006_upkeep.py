"""Checkpoints from inside stages, and versions whose weights were removed."""

import sqlalchemy as sql
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    extra: list[sql.Column] = [
        sql.Column("cycle", sql.BigInteger, nullable=False),
        *(sql.Column(name, sql.Text, nullable=False) for name in ("job", "digest")),
    ]
    for table, number, columns in (("prowl_training_states", "sequence", extra), ("prowl_pruned", "version", [])):
        op.create_table(
            table,
            sql.Column("workspace", sql.String(32), primary_key=True),
            sql.Column("name", sql.Text, primary_key=True),
            sql.Column(number, sql.BigInteger, primary_key=True, autoincrement=False),
            *columns,
            sql.Column("created", sql.DateTime(timezone=True), nullable=False),
        )
