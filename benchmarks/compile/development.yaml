# The descriptions on which the compiler is developed. Claude, the model that wrote Prowl's code, wrote them.
kiln:
  description: >-
    A potter tends a kiln. The potter has a property glow, from 0 to 12, which starts at 3. Its actions are stoke, vent
    and wait. stoke adds 3 to glow, vent subtracts 2, and wait changes nothing. The reward is 1 if glow is between 6 and
    8 after the step, and 0 otherwise. An episode lasts 25 steps.
  behaviour: |
    ENTITIES = {"potter": {"glow": (0, 12)}}
    ACTIONS = {"potter": ["stoke", "vent", "wait"]}
    MAX_STEPS = 25
    def reset(): return {"potter": {"glow": 3}}
    def step(s, a):
        s["potter"]["glow"] = max(0, min(12, s["potter"]["glow"] + {"stoke": 3, "vent": -2, "wait": 0}[a["potter"]]))
        return s
    def reward(b, a, s, n): return int(6 <= s["potter"]["glow"] <= 8)
snail:
  description: >-
    A snail climbs a well. Its height is a whole number from 0 to 10, starting at 0. It can climb, which raises height
    by 2, or slip, which lowers it by 1. Reaching height 10 pays 5 and ends the episode. Any other step pays -1.
    Episodes are cut off after 20 steps.
  behaviour: |
    ENTITIES = {"snail": {"height": (0, 10)}}
    ACTIONS = {"snail": ["climb", "slip"]}
    MAX_STEPS = 20
    def reset(): return {"snail": {"height": 0}}
    def step(s, a):
        s["snail"]["height"] = max(0, min(10, s["snail"]["height"] + (2 if a["snail"] == "climb" else -1)))
        return s
    def reward(b, a, s, n): return 5 if done(s) else -1
    def done(s): return s["snail"]["height"] == 10
ant:
  description: >-
    An ant walks on a 4 by 4 board, with x and y from 0 to 3, and starts at x 0, y 3. The actions are left (x - 1),
    right (x + 1), up (y + 1) and down (y - 1). It cannot leave the board. The ant gets 8 when it reaches the crumb at
    x 2, y 1, which ends the episode, and 0 otherwise. The time limit is 30 steps.
  behaviour: |
    ENTITIES = {"ant": {"x": (0, 3), "y": (0, 3)}}
    ACTIONS = {"ant": ["left", "right", "up", "down"]}
    MAX_STEPS = 30
    def reset(): return {"ant": {"x": 0, "y": 3}}
    def step(s, a):
        dx, dy = {"left": (-1, 0), "right": (1, 0), "up": (0, 1), "down": (0, -1)}[a["ant"]]
        return {"ant": {"x": max(0, min(3, s["ant"]["x"] + dx)), "y": max(0, min(3, s["ant"]["y"] + dy))}}
    def reward(b, a, s, n): return 8 if done(s) else 0
    def done(s): return s["ant"] == {"x": 2, "y": 1}
bakery:
  description: >-
    One agent, baker, has loaves (0 to 6, starting at 1). Each step it chooses bake or serve. Baking adds 2 loaves and
    gives a reward of -1. Serving removes 1 loaf and gives a reward of 3 if there is at least one loaf; otherwise it
    does nothing. The episode ends after 15 steps.
  behaviour: |
    ENTITIES = {"baker": {"loaves": (0, 6)}}
    ACTIONS = {"baker": ["bake", "serve"]}
    MAX_STEPS = 15
    def reset(): return {"baker": {"loaves": 1}}
    def step(s, a):
        s["baker"]["loaves"] = max(0, min(6, s["baker"]["loaves"] + (2 if a["baker"] == "bake" else -1)))
        return s
    def reward(b, a, s, n): return -1 if a[n] == "bake" else 3 if b[n]["loaves"] else 0
sled:
  description: >-
    A sled has a position from 0 to 15 and a speed from 0 to 3, both starting at 0. push increases speed by 1 and drag
    decreases it by 1. Then position increases by the new speed. Each step costs 1. The episode ends when position is
    15, or after 25 steps.
  behaviour: |
    ENTITIES = {"sled": {"position": (0, 15), "speed": (0, 3)}}
    ACTIONS = {"sled": ["push", "drag"]}
    MAX_STEPS = 25
    def reset(): return {"sled": {"position": 0, "speed": 0}}
    def step(s, a):
        speed = max(0, min(3, s["sled"]["speed"] + (1 if a["sled"] == "push" else -1)))
        return {"sled": {"position": min(15, s["sled"]["position"] + speed), "speed": speed}}
    def reward(b, a, s, n): return -1
    def done(s): return s["sled"]["position"] == 15
rowers:
  description: >-
    Two rowers, north and south, each have a distance from 0 to 9 and start at 0. Each can row or drift. row adds 1 to
    the rower's own distance, and drift leaves it alone. A rower whose distance is 9 gets a reward of 4, and the other
    gets 0. The episode ends as soon as either reaches 9, and lasts at most 20 steps.
  behaviour: |
    ENTITIES = {"north": {"distance": (0, 9)}, "south": {"distance": (0, 9)}}
    ACTIONS = {"north": ["row", "drift"], "south": ["row", "drift"]}
    MAX_STEPS = 20
    def reset(): return {"north": {"distance": 0}, "south": {"distance": 0}}
    def step(s, a): return {n: {"distance": min(9, s[n]["distance"] + int(a[n] == "row"))} for n in s}
    def reward(b, a, s, n): return 4 if s[n]["distance"] == 9 else 0
    def done(s): return any(s[n]["distance"] == 9 for n in s)
hunters:
  description: >-
    Two hunters, ada and ben, play for 8 rounds. Each has a property meat, from 0 to 40, which starts at 0. In each
    round both choose stag or hare. If both choose stag, each gains 5 meat. A hunter who chooses hare gains 2 meat,
    whatever the other does. A hunter's reward is the meat it gained that round.
  behaviour: |
    ENTITIES = {"ada": {"meat": (0, 40)}, "ben": {"meat": (0, 40)}}
    ACTIONS = {"ada": ["stag", "hare"], "ben": ["stag", "hare"]}
    MAX_STEPS = 8
    def reset(): return {"ada": {"meat": 0}, "ben": {"meat": 0}}
    def step(s, a):
        both = a["ada"] == "stag" and a["ben"] == "stag"
        return {n: {"meat": s[n]["meat"] + (5 if both else 2 if a[n] == "hare" else 0)} for n in s}
    def reward(b, a, s, n): return s[n]["meat"] - b[n]["meat"]
meadow:
  description: >-
    Three goats, goat_0, goat_1 and goat_2, share a meadow. The meadow has grass from 0 to 20, starting at 12. Each goat
    has a weight from 0 to 30, starting at 0, and can graze or doze. Each goat that grazes gains 1 weight and removes 2
    grass. Then the grass grows by 3. A goat gets reward 1 for grazing and 0 for dozing. The episode ends when the grass
    is 4 or less, or after 20 steps.
  behaviour: |
    GOATS = ["goat_0", "goat_1", "goat_2"]
    ENTITIES = {**{n: {"weight": (0, 30)} for n in GOATS}, "meadow": {"grass": (0, 20)}}
    ACTIONS = {n: ["graze", "doze"] for n in GOATS}
    MAX_STEPS = 20
    def reset(): return {**{n: {"weight": 0} for n in GOATS}, "meadow": {"grass": 12}}
    def step(s, a):
        eaters = [n for n in GOATS if a[n] == "graze"]
        for n in eaters:
            s[n]["weight"] += 1
        s["meadow"]["grass"] = max(0, min(20, s["meadow"]["grass"] - 2 * len(eaters) + 3))
        return s
    def reward(b, a, s, n): return int(a[n] == "graze")
    def done(s): return s["meadow"]["grass"] <= 4
ferry:
  description: >-
    A guard and a thief stand on a pier, each with x from 0 to 6. The guard starts at 1 and the thief at 5. Both have
    the actions back, forward and stay: back subtracts 1 from x and forward adds 1. If they are on the same x after
    moving, the guard gets 3, the thief gets -3 and the episode ends. Otherwise both get 0. There are at most 24 steps.
  behaviour: |
    ENTITIES = {"guard": {"x": (0, 6)}, "thief": {"x": (0, 6)}}
    ACTIONS = {n: ["back", "forward", "stay"] for n in ENTITIES}
    MAX_STEPS = 24
    def reset(): return {"guard": {"x": 1}, "thief": {"x": 5}}
    def step(s, a): return {n: {"x": max(0, min(6, s[n]["x"] + {"back": -1, "forward": 1, "stay": 0}[a[n]]))} for n in s}
    def reward(b, a, s, n): return (3 if n == "guard" else -3) if done(s) else 0
    def done(s): return s["guard"]["x"] == s["thief"]["x"]
piano:
  description: >-
    Two movers, kim and lee, carry a piano upstairs. Each mover has stamina from 0 to 5, starting at 5, and the piano
    has a floor from 0 to 4, starting at 0. A mover can heave, which costs 1 stamina, or breathe, which restores 2. The
    piano goes up 1 floor only when both heave. When it reaches floor 4, both get 10 and the episode is over. All other
    rewards are 0. The limit is 18 steps.
  behaviour: |
    ENTITIES = {"kim": {"stamina": (0, 5)}, "lee": {"stamina": (0, 5)}, "piano": {"floor": (0, 4)}}
    ACTIONS = {"kim": ["heave", "breathe"], "lee": ["heave", "breathe"]}
    MAX_STEPS = 18
    def reset(): return {"kim": {"stamina": 5}, "lee": {"stamina": 5}, "piano": {"floor": 0}}
    def step(s, a):
        for n in a:
            s[n]["stamina"] = max(0, min(5, s[n]["stamina"] + (-1 if a[n] == "heave" else 2)))
        s["piano"]["floor"] += int(a["kim"] == "heave" and a["lee"] == "heave")
        return s
    def reward(b, a, s, n): return 10 if done(s) else 0
    def done(s): return s["piano"]["floor"] == 4
