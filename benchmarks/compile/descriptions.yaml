# For `python -m benchmarks compile`. The language model sees only the descriptions.
# Each behaviour is a program that is played beside the compiled one, with the same actions.

corridor:
  description: >-
    A robot has a position x from 0 to 9 and starts at x 2. Its actions are left and right, which change x by 1, but
    it can't leave the corridor. It gets reward 1 when it arrives at x 9, and the episode ends there. Otherwise the
    reward is 0. An episode lasts at most 40 steps.
  behaviour: |
    ENTITIES = {"robot": {"x": (0, 9)}}
    ACTIONS = {"robot": ["left", "right"]}
    MAX_STEPS = 40
    def reset():
        return {"robot": {"x": 2}}
    def step(s, a):
        s["robot"]["x"] = max(0, s["robot"]["x"] + (1 if a["robot"] == "right" else -1))
        return s
    def reward(b, a, s, agent):
        return int(done(s))
    def done(s):
        return s["robot"]["x"] == 9

thermostat:
  description: >-
    A room has a temperature from 10 to 30 and starts at 15. Its actions are heat, cool and idle. Heat adds 2 to the
    temperature, cool takes 2 from it, and idle takes 1 from it. The temperature never leaves its range. After each
    step the reward is 1 if the temperature is from 19 to 22, and 0 if it isn't. An episode always lasts 25 steps.
  behaviour: |
    ENTITIES = {"room": {"temperature": (10, 30)}}
    ACTIONS = {"room": ["heat", "cool", "idle"]}
    MAX_STEPS = 25
    def reset():
        return {"room": {"temperature": 15}}
    def step(s, a):
        change = {"heat": 2, "cool": -2, "idle": -1}[a["room"]]
        s["room"]["temperature"] = min(30, max(10, s["room"]["temperature"] + change))
        return s
    def reward(b, a, s, agent):
        return int(19 <= s["room"]["temperature"] <= 22)

grid:
  description: >-
    A mouse has x and y, each from 0 to 4, and starts at x 0, y 0. Its actions are up (y plus 1), down (y minus 1),
    left (x minus 1) and right (x plus 1). A move off the grid leaves it where it is. Arriving at x 4, y 4 gives
    reward 10 and ends the episode. Every other step gives reward -1. An episode lasts at most 50 steps.
  behaviour: |
    ENTITIES = {"mouse": {"x": (0, 4), "y": (0, 4)}}
    ACTIONS = {"mouse": ["up", "down", "left", "right"]}
    MAX_STEPS = 50
    def reset():
        return {"mouse": {"x": 0, "y": 0}}
    def step(s, a):
        axis, change = {"up": ("y", 1), "down": ("y", -1), "left": ("x", -1), "right": ("x", 1)}[a["mouse"]]
        s["mouse"][axis] = min(4, max(0, s["mouse"][axis] + change))
        return s
    def reward(b, a, s, agent):
        return 10 if done(s) else -1
    def done(s):
        return s["mouse"] == {"x": 4, "y": 4}

shop:
  description: >-
    A shop has stock from 0 to 6 and starts with stock 2. Its actions are buy and sell. Buy adds 1 to the stock, up to
    6, and always gives reward -1. Sell takes 1 from the stock and gives reward 3, but with no stock it does nothing
    and gives reward 0. An episode always lasts 20 steps.
  behaviour: |
    ENTITIES = {"shop": {"stock": (0, 6)}}
    ACTIONS = {"shop": ["buy", "sell"]}
    MAX_STEPS = 20
    def reset():
        return {"shop": {"stock": 2}}
    def step(s, a):
        s["shop"]["stock"] = min(6, max(0, s["shop"]["stock"] + (1 if a["shop"] == "buy" else -1)))
        return s
    def reward(b, a, s, agent):
        return -1 if a["shop"] == "buy" else 3 * (b["shop"]["stock"] > 0)

rover:
  description: >-
    A rover has a distance from 0 to 6, starting at 0, and a battery from 0 to 3, starting at 3. Its actions are drive
    and charge. Drive adds 1 to the distance and uses 1 battery, and does nothing when the battery is 0. Charge adds 1
    to the battery, up to 3. The reward of a step is the distance gained in it. The episode ends at distance 6, or
    after 30 steps.
  behaviour: |
    ENTITIES = {"rover": {"distance": (0, 6), "battery": (0, 3)}}
    ACTIONS = {"rover": ["drive", "charge"]}
    MAX_STEPS = 30
    def reset():
        return {"rover": {"distance": 0, "battery": 3}}
    def step(s, a):
        r = s["rover"]
        if a["rover"] == "charge":
            r["battery"] = min(3, r["battery"] + 1)
        elif r["battery"]:
            r["battery"], r["distance"] = r["battery"] - 1, r["distance"] + 1
        return s
    def reward(b, a, s, agent):
        return s["rover"]["distance"] - b["rover"]["distance"]
    def done(s):
        return s["rover"]["distance"] == 6

race:
  description: >-
    Two runners, hare and tortoise, each have a position x from 0 to 8 and start at 0. Their actions are run and wait.
    Run adds 2 to the hare's x and 1 to the tortoise's, up to 8. Wait does nothing. A runner gets reward 1 when its x
    is 8 after a step, and otherwise 0. The episode ends when either has x 8, or after 30 steps.
  behaviour: |
    ENTITIES = {"hare": {"x": (0, 8)}, "tortoise": {"x": (0, 8)}}
    ACTIONS = {"hare": ["run", "wait"], "tortoise": ["run", "wait"]}
    MAX_STEPS = 30
    def reset():
        return {"hare": {"x": 0}, "tortoise": {"x": 0}}
    def step(s, a):
        s["hare"]["x"] += 2 * (a["hare"] == "run")
        s["tortoise"]["x"] += int(a["tortoise"] == "run")
        return s
    def reward(b, a, s, agent):
        return int(s[agent]["x"] == 8)
    def done(s):
        return 8 in (s["hare"]["x"], s["tortoise"]["x"])

meeting:
  description: >-
    Two walkers, walker_0 and walker_1, each have a position x from 0 to 6. walker_0 starts at 0 and walker_1 at 6.
    Their actions are left, right and stay. Left and right change x by 1, within its range. When both have the same x
    after a step, each gets reward 5 and the episode ends. Otherwise the reward is 0. An episode lasts at most 30
    steps.
  behaviour: |
    ENTITIES = {"walker_0": {"x": (0, 6)}, "walker_1": {"x": (0, 6)}}
    ACTIONS = {name: ["left", "right", "stay"] for name in ENTITIES}
    MAX_STEPS = 30
    def reset():
        return {"walker_0": {"x": 0}, "walker_1": {"x": 6}}
    def step(s, a):
        for name in a:
            s[name]["x"] = min(6, max(0, s[name]["x"] + {"left": -1, "right": 1, "stay": 0}[a[name]]))
        return s
    def reward(b, a, s, agent):
        return 5 * done(s)
    def done(s):
        return s["walker_0"] == s["walker_1"]

dilemma:
  description: >-
    Two prisoners, alice and bob, each have a property betrayed, which is 0 or 1 and starts at 0. Their actions are
    cooperate and defect. After a step, a prisoner's betrayed is 1 if the other chose defect, and otherwise 0. If both
    cooperate, each gets reward 3. If both defect, each gets 1. Otherwise the one who defects gets 5 and the other 0.
    An episode always lasts 10 steps.
  behaviour: |
    ENTITIES = {"alice": {"betrayed": (0, 1)}, "bob": {"betrayed": (0, 1)}}
    ACTIONS = {name: ["cooperate", "defect"] for name in ENTITIES}
    MAX_STEPS = 10
    def reset():
        return {"alice": {"betrayed": 0}, "bob": {"betrayed": 0}}
    def step(s, a):
        s["alice"]["betrayed"], s["bob"]["betrayed"] = int(a["bob"] == "defect"), int(a["alice"] == "defect")
        return s
    def reward(b, a, s, agent):
        return [[3, 0], [5, 1]][int(a[agent] == "defect")][s[agent]["betrayed"]]

chase:
  description: >-
    A cat and a bird each have a position x from 0 to 7. The cat starts at 0 and the bird at 5. The actions of both
    are left and right, which change x by 1, within its range. If they have the same x after a step, the cat gets
    reward 1, the bird gets -1, and the episode ends. Otherwise both get 0. An episode lasts at most 25 steps.
  behaviour: |
    ENTITIES = {"cat": {"x": (0, 7)}, "bird": {"x": (0, 7)}}
    ACTIONS = {name: ["left", "right"] for name in ENTITIES}
    MAX_STEPS = 25
    def reset():
        return {"cat": {"x": 0}, "bird": {"x": 5}}
    def step(s, a):
        for name in a:
            s[name]["x"] = min(7, max(0, s[name]["x"] + (1 if a[name] == "right" else -1)))
        return s
    def reward(b, a, s, agent):
        return done(s) * (1 if agent == "cat" else -1)
    def done(s):
        return s["cat"] == s["bird"]

wall:
  description: >-
    Three builders, builder_0, builder_1 and builder_2, each have bricks from 0 to 2 and start with 0. A wall has a
    height from 0 to 6 and starts at 0. A builder's actions are fetch and lay. Fetch sets its bricks to 2. Lay uses 1
    of its bricks and adds 1 to the wall's height, up to 6, and does nothing if it has no bricks. In each step every
    builder gets as reward the height that the wall gained. The episode ends at height 6, or after 20 steps.
  behaviour: |
    ENTITIES = {"builder_0": {"bricks": (0, 2)}, "builder_1": {"bricks": (0, 2)}, "builder_2": {"bricks": (0, 2)}}
    ENTITIES["wall"] = {"height": (0, 6)}
    ACTIONS = {name: ["fetch", "lay"] for name in ENTITIES if name != "wall"}
    MAX_STEPS = 20
    def reset():
        return {name: {key: 0 for key in ENTITIES[name]} for name in ENTITIES}
    def step(s, a):
        for name in a:
            if a[name] == "fetch":
                s[name]["bricks"] = 2
            elif s[name]["bricks"]:
                s[name]["bricks"] -= 1
                s["wall"]["height"] = min(6, s["wall"]["height"] + 1)
        return s
    def reward(b, a, s, agent):
        return s["wall"]["height"] - b["wall"]["height"]
    def done(s):
        return s["wall"]["height"] == 6
