"""What a workspace answers. `python tests/helpers/released.py WORKSPACE` prints it for a new fixture."""

import json
import sys

import numpy as np

from prowl import load_agents, load_world
from prowl.operations import failure_sets
from prowl.operations.status import status
from prowl.workspace import inbox, models, open_workspace
from prowl.workspace.episode_log import EpisodeLog


def numbers(by_agent):
    return np.concatenate([np.ravel(value) for value in by_agent.values()]).astype(float).round(5).tolist()


def answers(path):
    world, team = load_world("world_model@latest", path), load_agents("agents@latest", path)
    seen, _ = world.reset(seed=0)
    team.reset()
    actions = team.act(seen)
    seen = later = world.step(actions)[0]
    trace = []
    while world.agents and len(trace) < 8:
        chosen = team.act(later)
        later, rewards, *_ = world.step(chosen)
        trace.append(numbers(chosen) + numbers(later) + numbers(rewards))
    with open_workspace(path) as opened:
        return {
            "real_steps": status(opened)["real_steps"],
            "episodes": [len(episode) for episode in EpisodeLog(opened).read()],
            "failures": [failure["episode"] for failure in failure_sets.show(opened, 1)["failures"]],
            "actions": {name: np.asarray(action).tolist() for name, action in actions.items()},
            "seen": numbers(seen),
            "trace": [number for step in trace for number in step],
            "imports": inbox.described(inbox.imports(opened)),
            "versions": {f"{row['name']}@v{row['version']}": row["digest"] for row in models.listing(opened)},
        }


if __name__ == "__main__":
    print(json.dumps(answers(sys.argv[1])))
