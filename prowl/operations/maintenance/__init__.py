"""Looking after a workspace: checking, mending, copying and pruning it."""
