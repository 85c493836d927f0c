"""This layer decides where work runs: on Ray, on DeepSpeed's ranks, or on instances of the reference."""
