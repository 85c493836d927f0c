"""Storage and services: the object store, the registry, MinIO and Ray."""
