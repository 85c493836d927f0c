"""This is the `prowl` command. Commands import what they need when they run, so that `--help` is instant."""
