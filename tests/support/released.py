"""What a workspace answers. `python tests/support/released.py WORKSPACE` prints it for a new fixture."""

import json
import sys

import numpy as np

from prowl import load_agents, load_world
from prowl.operations import failure_sets
from prowl.operations.status import status
from prowl.workspace import open_workspace
from prowl.workspace.episode_log import EpisodeLog


def answers(path):
    world, team = load_world("world_model@latest", path), load_agents("agents@latest", path)
    seen, _ = world.reset(seed=0)
    team.reset()
    actions = team.act(seen)
    seen = world.step(actions)[0]
    with open_workspace(path) as opened:
        return {
            "real_steps": status(opened)["real_steps"],
            "episodes": [len(each) for each in EpisodeLog(opened).read()],
            "failures": [each["episode"] for each in failure_sets.show(opened, 1)["failures"]],
            "actions": {name: int(each) for name, each in actions.items()},
            "seen": np.concatenate(list(seen.values())).astype(float).round(5).tolist(),
        }


if __name__ == "__main__":
    print(json.dumps(answers(sys.argv[1])))
