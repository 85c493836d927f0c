"""These benchmarks measure what the agents and the world model learn."""
