"""Building a user's simulator, whatever its interface, as a PettingZoo parallel environment."""
