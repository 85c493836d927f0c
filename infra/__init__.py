"""This package holds the object store and the registry, and starts MinIO and Ray."""

from prowl import moves

moves.install()
