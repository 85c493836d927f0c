"""How policies are trained: the RLlib algorithms, their runner and their losses."""
