"""These operations check, mend, copy and prune a workspace."""
