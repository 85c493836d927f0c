"""The simulation models, their parts and their loss."""
