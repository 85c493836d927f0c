import prowl

run = prowl.train("Pendulum-v1", workspace="pendulum", preset="quick")
print(run.metrics().select(["real_steps", "real_return"]))

envs = prowl.load_vector_env(workspace="pendulum", num_envs=256)  # the learned copy
observations, infos = envs.reset(seed=0)
observations, rewards, *_ = envs.step(envs.action_space.sample())
