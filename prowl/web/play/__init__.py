"""Live play: people and agents in one learned world. The reference takes no step here."""
