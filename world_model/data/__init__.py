"""What a world is and what happens in it: specs, spaces, states and episodes."""
