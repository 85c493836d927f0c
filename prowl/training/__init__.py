"""The stages call these to fine-tune the world model, to train the agents and to train the renderer."""
