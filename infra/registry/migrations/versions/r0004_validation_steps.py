"""How much of each batch of episodes is kept for validation. Older batches leave it empty."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("prowl_episode_batches", sql.Column("validation_steps", sql.BigInteger, nullable=True))
