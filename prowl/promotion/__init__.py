"""These rules say what a version must pass to become the champion."""
