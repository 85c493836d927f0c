"""Finding where the learned world is wrong: screens, replay, failure sets and the PAT buffer."""
