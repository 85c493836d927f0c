"""What the play page tells its player, in Chromium and behind a token."""

import re
import shutil
import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from console_server import TOKEN, console_at, overflows, visit
from playwright.sync_api import expect

from prowl.mining.confirmed import reports
from prowl.web.console.app import create_app, serving
from prowl.web.play import messages
from prowl.web.play.game import Game
from prowl.web.play.game_models import load_models
from prowl.web.play.options import PlayOptions
from prowl.workspace import open_workspace

SEAT = "play?seat=red_0"


@pytest.fixture(scope="module")
def workspace(lit_run, tmp_path_factory):
    return shutil.copytree(lit_run[0], tmp_path_factory.mktemp("notices") / "workspace")


@pytest.fixture(scope="module")
def address(workspace):
    with console_at(workspace, play=PlayOptions(round_steps=15, diagram=True), play_only=True) as address:
        yield address


def test_a_player_is_told_the_goal_a_fall_and_the_end_of_the_round(page, address, monkeypatch):
    expect(visit(page, address, SEAT).get_by_role("heading", name="Playing red_0")).to_be_visible()
    expect(page.get_by_text("paid for being near the middle")).to_be_visible()
    expect(page.get_by_text(re.compile("ended at step 15, with a .* Time ran out"))).to_be_in_viewport(ratio=1)
    expect(page.locator("canvas")).to_be_in_viewport(ratio=1)
    standing = messages.standing
    monkeypatch.setattr(messages, "standing", lambda *given: standing(*given) | {"health": 0, "ending": None})
    expect(page.get_by_text("You are down")).to_be_in_viewport(ratio=1)


def test_a_crash_is_named_and_its_wide_frame_fills_the_page_unfaded(page, workspace, monkeypatch):
    standing, as_jpeg = messages.standing, messages.as_jpeg
    crashed = {"present": False, "ending": "terminated"}
    monkeypatch.setattr(messages, "standing", lambda *given: standing(*given) | crashed)
    monkeypatch.setattr(messages, "as_jpeg", lambda frame: as_jpeg(np.tile(frame, (1, 4, 1))))
    with console_at(workspace, play_only=True) as address:
        expect(visit(page, address, SEAT).get_by_text("The world ended it")).to_be_in_viewport(ratio=1)
        expect(page.locator("canvas")).to_have_css("opacity", "1")
        expect(page.get_by_role("button", name="That looked wrong")).to_be_in_viewport(ratio=1)
        box = page.locator("canvas").bounding_box()
    assert box["width"] > 1000 and box["width"] / box["height"] == pytest.approx(4, abs=0.05)


def test_on_a_phone_a_seat_is_taken_in_view_and_notices_move_nothing_and_go(page, address):
    page.set_viewport_size({"width": 360, "height": 640})
    page.clock.install()
    visit(page, address, "play").get_by_role("button", name="Watcher's link to blue_0").click()
    shared = page.get_by_text("play%3Fwatch%3Dblue_0")
    expect(shared).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") > 0

    page.get_by_role("link", name="Take blue_0").click()
    expect(page.get_by_role("heading", name="Playing blue_0")).to_be_visible()
    expect(page.locator("canvas")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Round")).not_to_contain_text(re.compile("step 0 |^.$"))
    wrong = page.get_by_role("button", name="That looked wrong")
    before = wrong.bounding_box()
    wrong.click()
    expect(saved := page.get_by_text("is saved, with round")).to_be_in_viewport(ratio=1)
    assert wrong.bounding_box() == before and not overflows(page)
    page.clock.run_for(6500)
    assert saved.count() == 0


def test_a_refused_seat_is_not_called_playing_and_can_be_watched(new_page, address):
    expect(visit(new_page(), address, SEAT).get_by_role("heading", name="Playing")).to_be_visible()
    late = visit(new_page(), address, SEAT)
    expect(late.get_by_text("Someone else has that seat.")).to_be_in_viewport(ratio=1)
    expect(late.get_by_role("heading", level=1)).to_have_text("Couldn't join as red_0")
    late.get_by_role("button", name="Watch instead").click()
    expect(late.get_by_role("heading", level=1)).to_have_text("Watching red_0")


def test_a_lost_connection_and_a_report_that_it_loses_are_told(page, workspace):
    with ExitStack() as server:
        visit(page, server.enter_context(console_at(workspace, play_only=True)), SEAT)
        expect(page.get_by_role("heading", name="Playing")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("Disconnected")
    page.keyboard.press("x")
    expect(page.get_by_text("Your report wasn't sent")).to_be_in_viewport(ratio=1)


def test_rejoining_lists_the_newest_reports_and_names_a_changed_token(page, lit):
    with ExitStack() as server:
        address = server.enter_context(console_at(lit, play_only=True))
        expect(visit(page, address, SEAT).get_by_role("heading", name="Playing")).to_be_visible()
    expect(page.get_by_role("heading", name="Disconnected")).to_be_visible()
    expect(page.get_by_text("No report yet")).to_be_visible()
    with open_workspace(lit) as opened:
        game = Game(load_models(opened, PlayOptions()), 9, 9, torch.Generator())
        game.tick({})
        reports.submit(opened, game.recent(), "blue_0", 1, replayable=True)

    @contextmanager
    def restarted(token):
        with (
            ExitStack() as stack,
            socket.create_server(("127.0.0.1", urlsplit(address).port)) as listener,
            serving(create_app(lit, stack, token, play_only=True), listener),
        ):
            # The button has gone if the page was quick enough to meet the new server by itself.
            page.get_by_role("button", name="Rejoin").evaluate_all("buttons => buttons[0]?.click()")
            yield

    with restarted(TOKEN):
        expect(page.get_by_role("cell", name="blue_0")).to_be_visible()
    expect(page.get_by_role("heading", name="Disconnected")).to_be_visible()
    with restarted("new"):
        expect(page.get_by_text("The server's token has changed.")).to_be_visible()
        page.get_by_label("Token").press_sequentially("new\n")
        expect(page.get_by_role("heading", name="Playing red_0")).to_be_visible()


def test_a_silent_server_times_out(page, address):
    page.clock.install()
    page.route_web_socket("**/api/play/socket*", lambda socket: None)
    expect(visit(page, address, SEAT).get_by_role("heading", name="Joining")).to_be_visible()
    page.clock.run_for(11_000)
    expect(page.get_by_text("The server has sent nothing for 10 seconds.")).to_be_visible()
