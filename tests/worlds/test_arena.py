import numpy as np
import pytest
from harness import captures, reference
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy import ndimage

from benchmarks.learning import scenarios
from prowl.errors import ReferenceFault
from prowl.worlds.arena import ArenaEnv, maps, pieces, rules
from prowl.worlds.arena.pieces import MOVE, SHOOT, SWING, WAIT, Board, Fighter, Potion
from prowl.worlds.arena.sight import UNSEEN, Sight
from prowl.worlds.playing.players import ScriptedPlayer, by_agent
from prowl.worlds.reference.reference import first_states
from world_model.simulation import invariants
from world_model.simulation.views import views_of

RIGHT, LEFT = 1, 3
MARKS = {"#": pieces.WALL, "o": pieces.PIT, "_": pieces.ICE, "~": pieces.LAVA, ",": pieces.MUD}
KINDS = {"H": "hero", "B": "brute", "C": "brute", "S": "shaman"}


def corridor(row):
    """A board one cell high. Fighters are named by their letters, and `+` is a potion."""
    tiles = np.pad(np.array([[MARKS.get(mark, pieces.FLOOR)] for mark in row], np.uint8), 1)
    cells = {mark: (index + 1, 1) for index, mark in enumerate(row)}
    fighters = {
        name: Fighter(kind, cells[name], cells[name], pieces.BREEDS[kind].health)
        for name, kind in KINDS.items()
        if name in row
    }
    return Board(tiles, fighters, {}, [Potion(cells["+"])] if "+" in row else [])


def after(board, *turns):
    for actions in turns:
        board = rules.step(board, dict.fromkeys(board.fighters, WAIT) | actions)[0]
    return board


@pytest.mark.parametrize(
    ("row", "turns", "expected"),
    [
        ("H..", [{"H": MOVE + RIGHT}], {"H": 2}),
        ("H#.", [{"H": MOVE + RIGHT}], {"H": 1}),
        ("Ho.", [{"H": MOVE + RIGHT}], {"H": 1}),
        ("HB.", [{"H": MOVE + RIGHT}], {"H": 1, "B": 2}),
        ("H.B", [{"H": MOVE + RIGHT, "B": MOVE + LEFT}], {"H": 1, "B": 3}),
        ("H__..", [{"H": MOVE + RIGHT}, {"H": MOVE + LEFT}, {}, {}], {"H": 4}),
        ("H,..", [{"H": MOVE + RIGHT}] * 3, {"H": 3}),
        ("HB..", [{"H": SWING}, {"B": MOVE + LEFT}], {"H": 1, "B": 3}),
    ],
    ids=["walk", "wall", "pit", "body", "contested", "ice", "mud", "knockback"],
)
def test_movement(row, turns, expected):
    assert {name: fighter.position[0] for name, fighter in after(corridor(row), *turns).fighters.items()} == expected


@pytest.mark.parametrize(
    ("row", "turns", "expected"),
    [
        ("HB#", [{"B": SWING}] * 4, {"H": 6, "B": 3}),
        ("BC", [{"B": SWING}], {"B": 3, "C": 3}),
        ("H.o..B", [{"H": SHOOT + RIGHT}, {}, {}, {}], {"H": 8, "B": 2}),
        ("H.#B", [{"H": SHOOT + RIGHT}, {}, {}, {}], {"H": 8, "B": 3}),
        ("H......B", [{"H": SHOOT + RIGHT}, {}, {}, {}, {}], {"H": 8, "B": 3}),
        ("H~", [{"H": MOVE + RIGHT}, {}, {}], {"H": 6}),
    ],
    ids=["cooldown", "no friendly fire", "over a pit", "into a wall", "out of range", "lava"],
)
def test_damage(row, turns, expected):
    assert {name: fighter.health for name, fighter in after(corridor(row), *turns).fighters.items()} == expected


def test_one_claimant_gets_a_potion():
    board = corridor("B+.C")
    board.fighters["B"].health = board.fighters["C"].health = 1
    board = after(board, {"B": MOVE + RIGHT, "C": MOVE + LEFT}, {"B": MOVE + LEFT}, {"C": MOVE + LEFT}, {})
    assert ([fighter.health for fighter in board.fighters.values()], board.potions[0].refill > 0) == ([3, 1], True)


def test_the_fallen_rise_at_home_once_it_is_clear():
    board = after(corridor("H..S."), {"S": MOVE + LEFT}, {"S": MOVE + LEFT}, {"H": SWING})
    assert board.fighters["S"].health == 0
    assert after(board, *[{}] * 6).fighters["S"] == Fighter("shaman", (4, 1), (4, 1), 2)
    assert after(board, *[{"H": MOVE + RIGHT}] * 2, *[{}] * 9).fighters["S"].health == 0


@pytest.mark.parametrize(("row", "seen"), [("H.o.B", 1), ("H.#.B", 0), ("H.....B", 0)])
def test_only_what_is_near_and_in_sight_is_observed(row, seen):
    board = corridor(row)
    assert Sight(board.tiles).observe(board)["H"]["foes"][:, 0].sum() == seen


def test_the_ground_behind_a_wall_is_unseen():
    board = corridor("H#~")
    assert Sight(board.tiles).observe(board)["H"]["ground"][2:, 2].tolist() == [pieces.FLOOR, pieces.WALL, UNSEEN]


def test_it_is_an_ordinary_pettingzoo_environment():
    parallel_api_test(ArenaEnv(), num_cycles=30)
    parallel_seed_test(lambda: ArenaEnv(heroes=2, monsters=3), num_cycles=10)


def test_a_snapshot_replays_exactly():
    env = ArenaEnv()
    env.reset(seed=1)
    script = env.scripted_players(seed=1)
    for _ in range(20):
        env.step(script())
    snapshot, turns = env.snapshot(), []
    for _ in range(20):
        turns.append((actions := script(), env.step(actions)))
    env.reset(seed=2)
    env.restore(snapshot)
    for actions, outcome in turns:
        np.testing.assert_equal(env.step(actions), outcome)


def test_a_stored_state_is_restored_and_an_impossible_one_is_not():
    _, (episode,) = captures("arena", 1, kwargs={"heroes": 2, "monsters": 3})
    with reference("arena", kwargs={"heroes": 2, "monsters": 3}) as opened:
        for step in range(0, 100, 7):
            opened.reset(0, opened.reset_options(episode.values[step], episode.alive[step], episode.tiles))
            actions = by_agent(opened.spec, episode.actions[step], opened.spec.role_of)
            frame, alive = opened.step(actions, lambda: None).frame, episode.alive[step + 1]
            np.testing.assert_array_equal(frame.values[frame.alive], episode.values[step + 1][alive])
        walled = episode.values[0].copy()
        walled[0, opened.spec.position_columns] = 0
        assert opened.reset_options(walled, episode.alive[0], episode.tiles) is None


def test_families_are_connected_and_differ_in_rule_and_look():
    colours = set()
    for name, family in maps.FAMILIES.items():
        env = ArenaEnv(family=name)
        for seed in range(10):
            env.reset(seed=seed)
            assert set(np.unique(env.board.tiles)) - {pieces.WALL, pieces.FLOOR, pieces.PIT} == {family.tile}
            assert ndimage.label(~np.isin(env.board.tiles, pieces.IMPASSABLE))[1] == 1
        colours.add(tuple(env.render()[2, 2]))
    assert len(colours) == 3


@pytest.mark.parametrize("kwargs", [{}, {"heroes": 1, "monsters": 1}, {"heroes": 20, "monsters": 80, "max_cycles": 10}])
def test_views_equal_observations_and_invariants_hold(kwargs):
    with reference("arena", kwargs=kwargs) as opened:
        spec, player, views = opened.spec, ScriptedPlayer(opened), views_of(opened.spec)
        frame = opened.reset(5)
        player.begin(5)
        while frame.observations:
            state = first_states(spec, [frame])
            assert not invariants.broken(spec, state).any()
            for view in views:
                names = [spec.entities[slot].name for slot in view.role.slots]
                assert all(opened.env.observation_space(agent).contains(frame.observations[agent]) for agent in names)
                real = [view.role.observations.flatten(frame.observations[agent]) for agent in names]
                np.testing.assert_array_equal(view(state)[0], real)
            frame = opened.step(player.act(frame), lambda: None).frame


def test_each_invariant_notices_its_break():
    with reference("arena") as opened:
        spec, frame = opened.spec, opened.reset(0)
    position, health = spec.position_columns, spec.span("brute", "health")[0]
    frame.values[0, position] = 0
    frame.values[1, position] = frame.values[2, position]
    frame.values[5, health] = 7
    assert invariants.broken(spec, first_states(spec, [frame]))[0].nonzero()[:, 0].tolist() == [0, 1, 2, 5]


def test_skill_wins_fights():
    def heroes_return(skill):
        env, total = ArenaEnv(), 0.0
        for seed in range(3):
            env.reset(seed=seed)
            heroes, monsters = env.scripted_players(seed, skill), env.scripted_players(seed, 0.5)
            while env.agents:
                rewards = env.step(monsters() | {name: action for name, action in heroes().items() if "hero" in name})[
                    1
                ]
                total += sum(reward for name, reward in rewards.items() if "hero" in name)
        return total

    assert heroes_return(1.0) > heroes_return(0.0) + 50


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_scenario_needs_play_and_can_be_won(name):
    def won(acts, trial):
        env, scenario = ArenaEnv(), scenarios.SCENARIOS[name]
        env.restore(scenarios.stage(scenario, env.roster, 18, trial))
        script = env.scripted_players(trial, skill=1.0)
        while env.board.step < scenarios.STEPS and not scenarios.achieved(scenario, env.board):
            own = script()[scenarios.SUBJECT] if acts else SWING
            env.step(scenarios.extras_actions(scenario, env.board) | {scenarios.SUBJECT: own})
        return scenarios.achieved(scenario, env.board)

    assert all(won(True, trial) and not won(False, trial) for trial in range(8))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"heroes": 0}, "heroes must be"), ({"monsters": 999}, "at most"), ({"family": "moon"}, "glacier")],
)
def test_bad_arguments_are_named(kwargs, message):
    with pytest.raises(ReferenceFault, match=message):
        captures("arena", 1, kwargs=kwargs)
