"""Indexes for sorting and counting failures."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    filters = ("cycle", "finder", "kind", "status")
    for name in (*filters, "regret", "latest_regret", "diverged_at"):
        others = [each for each in (*filters, "pinned", "dismissed") if each != name]
        op.create_index(
            f"prowl_failure_cases_by_{name}", "prowl_failure_cases", ["workspace", name, "episode", *others]
        )
