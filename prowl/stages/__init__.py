"""The method, as stages. `base` happens once for a workspace, and `cycle` repeats."""
