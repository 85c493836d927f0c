from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness import LIT, runtime
from lit_world import Lanterns

from prowl.errors import ProwlError
from prowl.mining.confirmed import reports
from prowl.operations import failure_sets
from prowl.stages import cycle
from prowl.web.play.game import Game
from prowl.web.play.game_models import load_models
from prowl.web.play.options import PlayOptions
from prowl.workspace import cycles, ledger


def imagined(opened, places, actions):
    """Four steps in the middle of a round."""
    game = Game(load_models(opened.workspace, PlayOptions()), 99, 4, torch.Generator().manual_seed(0))
    game.tick({})
    game.state = replace(game.state, values_BNF=torch.tensor([places]))
    for _ in range(4):
        game.tick({slot: np.array([each], np.float32) for slot, each in enumerate(actions)})
    return game.recent()


def test_the_next_cycle_replays_reports_and_says_what_came_of_each(lit, monkeypatch):
    # Agents take over a replay that strays. If they wandered, they might find a failure of their own.
    waiting = SimpleNamespace(begin=lambda seed: None, act=lambda frame: dict.fromkeys(frame.observations, 0))
    monkeypatch.setattr("prowl.mining.search.report_replay.TeamPlayer", lambda *_, **__: waiting)
    # So briefly trained, the model gets ordinary rewards only roughly right. The corner's error is far larger.
    with runtime(lit, *LIT, "cycles=2", "world.probe_steps=0", "mining.min_regret=1") as opened:
        for places, actions in (
            ([[0.8, 1.0], [0.0, 0.0]], (2, 0)),  # into the corner, whose rule the model has never met
            ([[-0.3, -0.2], [0.1, -0.4]], (0, 0)),
        ):
            episode = imagined(opened, places, actions)
            reports.submit(opened.workspace, episode, "red_0", 1, replayable=True)
        strayed = episode.values + np.float32([0, 0.5, 0.5, 0.5, 0.5])[:, None, None]
        moves = episode.actions + np.float32([0, 2, 2, 2])[:, None, None]
        for values in (np.zeros_like(episode.values), strayed):
            changed = replace(episode, values=values, actions=moves)
            reports.submit(opened.workspace, changed, "red_0", 1, replayable=True)
        before, plan = ledger.spent(opened.workspace), cycles.claim(opened.workspace, 2).plan
        cycle.failure_set(opened, 2)
        _, unreproducible, agreed, confirmed = found = reports.listing(opened.workspace)
        failures = {each["episode"]: each for each in failure_sets.show(opened.workspace, 2)["failures"]}
        assert ledger.spent(opened.workspace) - before == plan["steps"]["mining"]
    assert [each["state"] for each in found] == ["inconclusive", "unreproducible", "agreed", "confirmed"]
    assert failures[confirmed["episode"]]["finder"] == "person" and agreed["episode"] not in failures
    assert "can't reproduce" in unreproducible["meaning"]


@pytest.mark.parametrize("method", ["begin", "move"])
def test_a_report_that_the_reference_fails_on_stops_no_cycle(lit, monkeypatch, method):
    real = getattr(Lanterns, method)

    def fragile(self, *arguments):
        assert not self.given or self.given["blue_0"][1] < 0.9, "nobody can be there"
        return real(self, *arguments)

    monkeypatch.setattr(Lanterns, method, fragile)
    with runtime(lit, *LIT, "cycles=2", "mining.snapshot_share=0") as opened:
        for y in (0.0, 1.0, 0.1):
            episode = imagined(opened, [[-0.5, -0.5], [0.0, y]], (0, 0))
            reports.submit(opened.workspace, episode, "red_0", 1, replayable=True)
        cycle.failure_set(opened, 2)
        last, failed, first = reports.listing(opened.workspace)
        played = opened.episodes.some([first["episode"], last["episode"]])
    assert failed["state"] == "unreproducible"
    assert [each.values[0, 1, 1] for each in played] == pytest.approx([0.0, 0.1])


def test_a_reference_that_cannot_restore_replays_a_round_from_its_seed(lit, monkeypatch):
    monkeypatch.delattr("lit_world.Adapter.reset_options")
    with runtime(lit, *LIT, "cycles=2") as opened:
        game = Game(load_models(opened.workspace, PlayOptions()), 99, 9, torch.Generator().manual_seed(0))
        game.tick({0: np.array([3], np.float32)})
        reports.submit(opened.workspace, game.recent(), "red_0", 1, replayable=True)
        cycle.failure_set(opened, 2)
        (real,) = opened.episodes.some([reports.listing(opened.workspace)[0]["episode"]])
    assert np.array_equal(real.values[0], game.recent().values[0]) and real.actions[0, 0] == 3


def test_waiting_reports_are_limited(lit, monkeypatch):
    monkeypatch.setattr(reports, "MAX_WAITING", 0)
    with runtime(lit, *LIT) as opened, pytest.raises(ProwlError, match="Run a cycle"):
        reports.submit(opened.workspace, imagined(opened, [[0.0, 0.0]] * 2, (0, 0)), "red_0", 1, replayable=True)
