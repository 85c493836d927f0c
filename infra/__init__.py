"""Storage and services: the object store, the registry, MinIO and Ray."""

from prowl import moves

moves.install()
