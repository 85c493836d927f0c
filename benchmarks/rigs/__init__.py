"""Tests and fault trials start these throw-away servers on loopback."""
