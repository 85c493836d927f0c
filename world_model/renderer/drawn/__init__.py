"""The kind of renderer that learns from an adapter's drawings."""
