"""This package holds the object store and the registry, and starts MinIO and Ray."""
