"""What a version must pass to become champion, and how it does."""
