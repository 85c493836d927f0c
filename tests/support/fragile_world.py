"""A world that breaks while there is a file at the path that it is given."""

from pathlib import Path

from toy_worlds import Homing


class Fragile(Homing):
    def __init__(self, flag):
        super().__init__()
        self.flag = Path(flag)

    def move(self, actions):
        if self.flag.exists():
            raise RuntimeError("It is broken.")
        return super().move(actions)
