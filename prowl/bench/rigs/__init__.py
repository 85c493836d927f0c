"""A rig is a throw-away server on loopback, for tests and fault trials."""
