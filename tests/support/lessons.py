"""Self-play at a small size, without a workspace."""

from agents.learners.algorithm import build
from agents.learners.lesson import Lesson
from agents.learners.selfplay import configure, session


def lesson(world, settings, steps, **others):
    return Lesson(world.to_checkpoint(), settings, steps, seed=0, discount=0.9, **others)


def ppo(team, world, settings, steps, **others):
    return build(configure(team, lesson(world, settings, steps, **others)))


def self_play(team, world, settings, steps, **others):
    with session(team, lesson(world, settings, steps, **others)) as opened:
        while opened.steps() < steps:
            opened.iterate()
        return opened.result()
