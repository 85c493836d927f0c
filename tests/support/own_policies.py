"""A user's policies, in each form. The first four walk Homing's walkers home."""


def one(observation):
    return 0 if abs(observation[0]) < 0.125 else -1 if observation[0] > 0 else 1


def joint(observations):
    return {name: one(seen) for name, seen in observations.items()}


def by_agent(agent_id, obs):
    assert agent_id.startswith("walker")
    return one(obs)


class Stateful:
    def reset(self, seed):
        self.ready = True

    def act(self, observations, infos):
        assert self.ready
        return joint(observations)


def rock(observation, agent):
    return 0


def wild(observations):
    return dict.fromkeys(observations, 7)


def broken(observations):
    return 1 / 0
