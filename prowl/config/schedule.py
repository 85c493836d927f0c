"""The size of a cycle follows from the first budget, and the length of training from the size of a cycle."""

import math

LENGTHS = ("finetune.base_steps", "finetune.steps", "agents.base_steps", "agents.steps", "adversary.steps")
CROWD, CROWD_EFFORT = 16, 0.5  # With more entities than this, every step costs several times more.
_CYCLE_PER_ROOT, _LONGEST_CYCLE = 7, 4000
_USUAL_CYCLE = 1100  # The presets' lengths are for about so many real steps.
_MOST_FOR_SHORT_CYCLES = 2.5


def cycle_size(real_steps: int, cycles: int | None) -> int:
    """Returns the real steps in each cycle of a new workspace. `cycles` is None where the budget decides them too."""
    if cycles:
        return math.ceil(real_steps / cycles)
    return min(_LONGEST_CYCLE, math.ceil(_CYCLE_PER_ROOT * math.sqrt(real_steps)))


def effort(per_cycle: int) -> float:
    """Long cycles bring more to learn. Short ones come from a small budget, where real steps cost more than compute."""
    return round(max(per_cycle / _USUAL_CYCLE, min(_USUAL_CYCLE / per_cycle, _MOST_FOR_SHORT_CYCLES), 1.0), 1)
