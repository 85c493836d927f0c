"""The real server, over loopback."""

import io
import json
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import pytest
from harness import LIT, runtime, wait_for
from lit_world import STRIDE, place_of
from PIL import Image
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.serve import command as serve
from prowl.mining.confirmed import reports
from prowl.stages.sequence import run_all
from prowl.web.console.app import create_app, serving
from prowl.web.play.connection import WINDOW
from prowl.web.play.game_models import load_models
from prowl.web.play.messages import unpack_frame
from prowl.web.play.options import MAX_MESSAGE_BYTES, MAX_MESSAGES_PER_S, PlayOptions
from prowl.workspace import ledger, open_workspace

LEFT, RIGHT = 0, 1


class Client:
    def __init__(self, socket):
        self.socket, self.texts, self.serial = socket, {}, 0

    def send(self, type, **fields):
        self.socket.send(json.dumps({"type": type, **fields}))

    def frame(self, acknowledge=True):
        while isinstance(message := self.socket.recv(20), str):
            self.texts[json.loads(message)["type"]] = json.loads(message)
        if acknowledge:
            self.send("received")
        return unpack_frame(message)

    def hold(self, *buttons):
        """The first frame that follows from it."""
        self.serial += 1
        self.send("input", held=buttons, serial=self.serial)
        return wait_for(lambda: (frame := self.frame())[0]["serial"] == self.serial and frame)

    def until(self, condition):
        """The header and the picture of the first frame whose header meets the condition."""
        for _ in range(1000):
            if condition((frame := self.frame())[0]):
                return frame
        raise AssertionError("No such frame came.")

    def answer(self):
        """The answer to a report."""
        self.until(lambda _: "reported" in self.texts)
        return self.texts.pop("reported")

    def ending(self):
        with pytest.raises(ConnectionClosed) as closed:
            for _ in range(100):
                self.socket.recv(20)
        return closed.value.rcvd


@contextmanager
def venue(workspace, token=None, **options):
    """Yields a function that connects, and the address."""
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(workspace, stack, token, play=PlayOptions(rate=30, **options), play_only=True)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with serving(app, listener), ExitStack() as sockets:

            def join(query, **settings):
                url = f"ws://{address}/api/play/socket?{query}"
                return Client(sockets.enter_context(connect(url, proxy=None, max_queue=None, **settings)))

            yield join, f"http://{address}"


@pytest.fixture
def join(lit):
    with venue(lit) as (join, _):
        yield join


def red_x(picture):
    return json.loads(picture)["values"][0][0]


def test_a_person_moves_and_an_agent_takes_over_until_they_rejoin(lit):
    with open_workspace(lit) as opened:
        spent = ledger.spent(opened)
    with venue(lit, diagram=True) as (join, _):
        watcher, person = join("watch=red_0"), join("seat=red_0")
        before, after = person.hold(), person.hold(RIGHT)
        assert red_x(after[1]) - red_x(before[1]) == pytest.approx(STRIDE, abs=0.02)
        assert (person.texts["round"]["picture"], after[0]["taken"]) == ("diagram", [0])
        assert watcher.hold(LEFT) and red_x(person.hold()[1]) > red_x(before[1])

        person.socket.close()
        wait_for(lambda: watcher.frame()[0]["taken"] == [])
        assert join("seat=red_0").frame()[0]["taken"] == [0]
    with open_workspace(lit) as opened:
        assert ledger.spent(opened) == spent


def test_each_person_gets_their_own_generated_frames(join):
    red, blue = join("seat=red_0"), join("seat=blue_0")
    first, second = (np.asarray(Image.open(io.BytesIO(each.hold()[1]))) for each in (red, blue))
    assert red.texts["round"]["picture"] == "generated" and first[..., 1].mean() > second[..., 1].mean() + 40
    assert place_of(0, first) == pytest.approx(place_of(0, second), abs=0.1)


def test_a_seat_is_kept_from_others_but_not_from_its_holder(join):
    first = join("seat=red_0&key=mine")
    first.frame()
    assert join("seat=red_0&key=other").ending().reason == "Someone else has that seat."
    assert join("seat=%3Cb%3E").ending().reason == "There is no such seat."
    assert join("seat=red_0&key=mine").frame()[0]["taken"] == [0]
    assert "somewhere else" in first.ending().reason


def test_a_slow_client_drops_frames_and_holds_up_nobody(join):
    slow, quick = join("seat=red_0"), join("seat=blue_0")
    stalled = [slow.frame(acknowledge=False)[0]["step"] for _ in range(WINDOW)][-1]
    wait_for(lambda: quick.frame()[0]["step"] > stalled + 10)
    with pytest.raises(TimeoutError):
        slow.socket.recv(0)
    slow.send("received")
    assert slow.frame()[0]["step"] > stalled + 10


def test_bad_messages_close_that_one_connection(join):
    bystander = join("seat=blue_0")
    for messages, code, cause in (
        (["{"], 1008, "malformed"),
        (['{"type": "input", "held": [-1], "serial": 1}'], 1008, "malformed"),
        (['{"type": "input", "held": [NaN], "serial": 1}'], 1008, "malformed"),
        (["[" * 900], 1008, "malformed"),
        (['{"type": "input", "held": [4], "serial": 1}'], 1008, "no such button"),
        ([b"{}"], 1008, "JSON text"),
        ([" " * (MAX_MESSAGE_BYTES + 1)], 1009, "limit"),
        (['{"type": "received"}'] * 20 * MAX_MESSAGES_PER_S, 1008, "a second"),
    ):
        client = join("watch=red_0")
        try:
            for each in messages:
                client.socket.send(each)
        except ConnectionClosed:
            pass
        ending = client.ending()
        assert (ending.code, cause in ending.reason) == (code, True), messages[0]
    assert bystander.hold()[0]["taken"] == [1]


def test_connections_are_limited(join, monkeypatch):
    monkeypatch.setattr("prowl.web.console.play_routes.MAX_CONNECTIONS", 1)
    join("").frame()
    assert "full" in join("").ending().reason


def test_the_socket_needs_the_token_and_the_same_site_and_its_server_promotes_nothing(lit):
    with venue(lit, token="sesame") as (join, url):
        right = ["prowl", f"token.{b'sesame'.hex()}"]
        for settings in ({}, {"subprotocols": ["token.00"]}, {"subprotocols": right, "origin": "http://other.example"}):
            with pytest.raises(InvalidStatus, match="403"):
                join("", **settings)
        assert join("", subprotocols=right).frame()[0]["present"]
        with httpx.Client(base_url=url, headers={"authorization": "Bearer sesame"}, trust_env=False) as client:
            assert (client.get("/api/play").status_code, client.get("/api/models").status_code) == (200, 404)


def test_a_rounds_last_frame_is_held_and_a_report_a_second_later_saves_that_round_once(lit):
    with venue(lit, round_steps=5) as (join, url):
        person = join("seat=red_0")
        header, picture = person.until(lambda header: header["ending"])
        assert (header["step"], header["ending"]) == (5, "truncated")
        assert {person.frame()[1] for _ in range(30)} == {picture}
        answers = []
        for _ in range(2):
            person.send("looked_wrong")
            answers.append(person.answer())
        assert (answers[0]["round"], answers[0]["step"], answers[0]["report"]["steps"]) == (1, 5, 5)
        assert httpx.get(f"{url}/api/play/reports", trust_env=False).json() == [answers[0]["report"]]
    assert (answers[0]["report"]["state"], answers[1]["error"]) == ("waiting", "Your last report covers that.")


def test_a_report_just_after_a_round_has_begun_saves_the_end_of_the_last(lit, monkeypatch):
    monkeypatch.setattr("prowl.web.play.room.HOLD_S", 0.1)
    with venue(lit, round_steps=25, diagram=True) as (join, _):
        person = join("seat=red_0")
        person.until(lambda _: person.texts["round"]["round"] == 2)
        person.send("looked_wrong")
        answer = person.answer()
    assert (answer["round"], answer["step"]) == (1, 25)


def test_the_game_goes_on_while_the_store_is_slow(lit, monkeypatch):
    monkeypatch.setattr("prowl.web.play.room.HOLD_S", 0.1)
    answered = threading.Event()

    def slowly(function):
        return lambda *arguments, **options: answered.wait(60) and function(*arguments, **options)

    with venue(lit, round_steps=5, diagram=True) as (join, _), ExitStack() as stalled:
        stalled.callback(answered.set)
        person = join("seat=red_0")
        person.until(lambda header: header["step"])
        monkeypatch.setattr(reports, "submit", slowly(reports.submit))
        monkeypatch.setattr("prowl.web.play.room.load_models", slowly(load_models))
        person.send("looked_wrong")
        person.hold(RIGHT)
        person.until(lambda _: person.texts["round"]["round"] >= 3)
        person.send("looked_wrong")
        assert person.answer()["error"] == "Your last report is still being saved."
        stalled.close()
        assert person.answer()["report"]["id"] == 1


@pytest.mark.slow
def test_a_persons_report_is_replayed_by_the_next_cycle_and_the_game_lists_its_outcome(lit, ray_session):
    with venue(lit, round_steps=8, diagram=True) as (join, url):
        person = join("seat=red_0")
        person.hold(RIGHT)
        person.until(lambda header: header["ending"])
        person.send("looked_wrong")
        assert person.answer()["report"]["state"] == "waiting"
        person.socket.close()
        with runtime(lit, *LIT, "cycles=2") as opened:
            run_all(opened)
            (report,) = httpx.get(f"{url}/api/play/reports", trust_env=False).json()
            (replay,) = opened.episodes.some([report["episode"]])
    assert report["cycle"] == 2 and report["state"] in ("confirmed", "agreed")
    assert (len(replay), replay.actions[-1, 0, 0]) == (8, 2)  # That is the simulator's action for the right arrow.


def test_a_failed_tick_is_told_and_the_next_round_begins(join, monkeypatch):
    person = join("seat=red_0")
    person.frame()
    with monkeypatch.context() as patch:
        patch.setattr("prowl.web.play.game.Game.tick", lambda *_: 1 / 0)
        person.send("received")
        assert "The game failed" in person.ending().reason
    again = join("seat=red_0")
    assert (again.frame()[0]["step"], again.texts["round"]["round"]) == (0, 2)


def test_a_world_without_frames_is_played_as_a_diagram(smoke, tmp_path):
    with venue(shutil.copytree(smoke, tmp_path / "copy")) as (join, _):
        person = join("seat=agent_0")
        assert len(json.loads(person.hold(RIGHT)[1])["alive"]) == 6
        assert (person.texts["round"]["picture"], person.texts["round"]["has_frames"]) == ("diagram", False)


def test_the_benchmark_counts_what_its_clients_receive(lit):
    figures = serve.measure(lit, clients=1, seconds=1, rate=20, progress=lambda *_: None)
    assert [figures[each] for each in ("clients", "agents", "generated", "all_views")] == [1, 1, 1, 2]
    assert 0 < figures["median_ms"] <= figures["p95_ms"]
