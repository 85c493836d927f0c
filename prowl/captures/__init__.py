"""This package imports and exports recordings, as tables with a row for each episode, step and entity."""
