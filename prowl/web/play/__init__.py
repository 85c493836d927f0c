"""In live play, people and agents share one learned world. The reference takes no step here."""
