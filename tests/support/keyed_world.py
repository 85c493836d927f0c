"""A world that takes any arguments, as one that connects to a service takes its keys."""

from varied_worlds import Boat


class KeyedBoat(Boat):
    def __init__(self, current=0.0, **keys):
        super().__init__(current)
