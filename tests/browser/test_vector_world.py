"""The console's pages for a world of one vector, which has no positions, short cycles and labelled columns."""

import shutil

import pytest
from console_server import console_at, overflows, visit
from harness import runtime
from playwright.sync_api import expect

from infra.registry.tables import StageResult
from pipelines import metadata
from prowl.mining.confirmed import cases
from prowl.operations.explaining import explain
from prowl.operations.maintenance.pruning import gc
from prowl.stages.sequence import run_all
from prowl.workspace import cycles, ledger, models, open_workspace

WORLD = ["world.name=faulty_worlds:Field", "world.kwargs.fault=toll", "mining.labels.observation.place=[east, north]"]
SETTINGS = [
    "cycles=3",
    "budget.per_cycle=400",
    "promotion.mode=manual",
    "finetune.base_steps=60",
    "mining.forgive_chance=false",  # A model with so little training would put every error down to chance.
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, ray_session):
    with runtime(path := tmp_path_factory.mktemp("vector") / "workspace", *WORLD, *SETTINGS) as opened:
        run_all(opened)
    return path


@pytest.fixture
def workspace(trained, tmp_path):
    with open_workspace(shutil.copytree(trained, tmp_path / "workspace")) as opened:
        yield opened


@pytest.fixture
def address(workspace):
    with console_at(workspace.path) as address:
        yield address


def test_a_pattern_leads_to_its_failures_whose_columns_have_the_users_names(page, address, workspace):
    pattern = next(found for found in explain(workspace, 1)["patterns"] if found["failures"])
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, address).get_by_role("link", name="Patterns").click()
    page.get_by_label("Failure set").select_option("1")
    card = page.locator(".card", has_text=pattern["text"])
    expect(card.get_by_role("img", name="Error by version").locator("circle")).to_have_count(4)
    assert not overflows(page)
    card.get_by_role("link").first.click()
    expect(page.get_by_role("heading", name=f"Episode {pattern['failures'][0]}:")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Predicted")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("img", name="north")).to_be_attached()
    for row in page.locator("tbody tr").all_inner_texts():
        _, name, real, predicted, *_ = row.split("\t")
        assert name in ("east", "north", "observation.dial", "reward", "status") and real != predicted


def test_the_asset_links_each_pattern_to_its_failures_and_keeps_its_text_as_text(workspace):
    patterns, result = explain(workspace, 1)["patterns"], cycles.result_of(workspace, 1, "failure_set")
    place, pattern = next((place, found) for place, found in enumerate(patterns, 1) if "<" in found["text"])
    shown = metadata.of_result(workspace, "failure_set", 1, result)
    line = shown["patterns"].md_str.split("\n\n")[place]
    assert line.startswith(f"{place}. " + pattern["text"].replace("<", r"\<").replace(">", r"\>"))
    assert f"/#/failures/{pattern['failures'][0]})" in line


def test_held_agents_are_judged_by_their_record_and_spend_nothing(page, address, workspace):
    last, spent = models.find(workspace, "agents@v4"), ledger.spent(workspace)
    for number in (2, 4):
        visit(page, address, f"models/agents/{number}")
        expect(page.get_by_role("heading", name=f"agents@v{number}")).to_be_visible()
        expect(page.get_by_role("cell", name="beats_champion")).to_be_visible()
        page.get_by_label("Reason").fill("by its record")
        page.get_by_role("button", name="promote").click()
        expect(page.get_by_text(f"agents@v{number} is the champion")).to_be_visible()
    assert models.show(workspace, last.ref)["judgements"][-1]["against"] == 2 and ledger.spent(workspace) == spent
    assert page.get_by_text("KL divergence").count() == 0  # Value gradients have no such curve.


def test_a_return_over_fewer_steps_than_the_others_says_so(page, address, workspace):
    with workspace.registry.transaction() as tx:  # Stored results may be of episodes that were cut.
        stored = tx.one(StageResult, cycle=0, stage="base_agents")
        stored.result = stored.result | {"episode_limit": 6}
    rows = visit(page, address, "models").get_by_role("row")
    expect(rows.filter(has_text="agents@v1")).to_contain_text("in 6 steps")
    expect(rows.filter(has_text="agents@v4")).not_to_contain_text("steps")


def test_pruned_versions_keep_their_pages(page, address, workspace):
    gc(workspace, 0, apply=True)
    expect(visit(page, address, "models/agents/2").get_by_text("Its weights were removed")).to_be_visible()
    episode = cases.search(workspace, cases.Filter(cycle=2))["rows"][0]["episode"]
    expect(visit(page, address, f"failures/{episode}").get_by_text("world_model@v2, has been pruned")).to_be_visible()


def test_it_is_played_by_its_numbers(page, address):
    expect(visit(page, address, "play?seat=agent_0").get_by_text("north", exact=True)).to_be_visible()
    expect(page.get_by_text("Health")).to_be_hidden()
