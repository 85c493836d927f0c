"""What the play page tells its player, in Chromium and behind a token."""

import shutil
from contextlib import ExitStack

import pytest
from console_server import console_at, visit
from playwright.sync_api import expect

from prowl.web.play import messages
from prowl.web.play.options import PlayOptions

SEAT = "play?seat=agent_0"


@pytest.fixture(scope="module")
def workspace(smoke_run, tmp_path_factory):
    return shutil.copytree(smoke_run[0], tmp_path_factory.mktemp("notices") / "workspace")


@pytest.fixture(scope="module")
def address(workspace):
    with console_at(workspace, play=PlayOptions(round_steps=15), play_only=True) as address:
        yield address


def test_a_player_is_told_the_goal_a_fall_and_the_end_of_the_round(page, address, monkeypatch):
    expect(visit(page, address, SEAT).get_by_role("heading", name="Playing agent_0")).to_be_visible()
    expect(page.get_by_text("Keep away from the chasers")).to_be_visible()
    expect(page.get_by_text("with a predicted score of")).to_be_in_viewport(ratio=1)
    expect(page.locator("canvas")).to_be_in_viewport(ratio=1)
    standing = messages.standing
    monkeypatch.setattr(messages, "standing", lambda *given: standing(*given) | {"health": 0})
    expect(page.get_by_text("You are down")).to_be_in_viewport(ratio=1)


def test_a_refused_seat_is_not_called_playing(new_page, address):
    expect(visit(new_page(), address, SEAT).get_by_role("heading", name="Playing")).to_be_visible()
    late = visit(new_page(), address, SEAT)
    expect(late.get_by_text("Someone else has that seat.")).to_be_in_viewport(ratio=1)
    expect(late.get_by_role("heading", level=1)).to_have_text("Couldn't join as agent_0")


def test_a_lost_connection_and_a_report_that_it_loses_are_told(page, workspace):
    with ExitStack() as server:
        visit(page, server.enter_context(console_at(workspace, play_only=True)), SEAT)
        expect(page.get_by_role("heading", name="Playing")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("Disconnected")
    page.keyboard.press("x")
    expect(page.get_by_text("Your report wasn't sent")).to_be_in_viewport(ratio=1)


def test_a_silent_server_times_out(page, address):
    page.clock.install()
    page.route_web_socket("**/api/play/socket*", lambda socket: None)
    expect(visit(page, address, SEAT).get_by_role("heading", name="Joining")).to_be_visible()
    page.clock.run_for(11_000)
    expect(page.get_by_text("The server has sent nothing for 10 seconds.")).to_be_visible()
