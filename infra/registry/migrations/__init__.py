"""Alembic migrations. Revisions are numbered, and `database.HEAD` names the last."""
