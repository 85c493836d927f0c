import io
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from harness import captures
from PIL import Image

from prowl.mining.confirmed.failures import Fault
from prowl.operations import episode_tables, failure_sets
from prowl.operations.pictures.side_by_side import SideBySide
from prowl.web.console.app import create_app
from prowl.web.console.guard import MAX_BODY_BYTES
from prowl.workspace import open_workspace, preparing

MARKS = {"pinned": False, "dismissed": False, "note": ""}


@pytest.fixture(scope="module")
def workspace(smoke_run, tmp_path_factory):
    return shutil.copytree(smoke_run[0], tmp_path_factory.mktemp("console") / "workspace")


@pytest.fixture(scope="module")
def client(workspace):
    with ExitStack() as stack:
        yield TestClient(create_app(workspace, stack), base_url="http://localhost:3001")


@pytest.fixture(scope="module")
def worst(client):
    return client.get("/api/failures").json()["rows"][0]["episode"]


def test_an_empty_workspace_says_so(tmp_path):
    answer = TestClient(create_app(tmp_path, ExitStack()), base_url="http://localhost").get("/api/overview")
    assert (answer.status_code, answer.json()["empty"]) == (404, True)


def test_failures_sort_filter_and_page(client):
    found = client.get("/api/failures?sort=episode&descending=false").json()
    episodes = [each["episode"] for each in found["rows"]]
    assert episodes == sorted(episodes) and len(episodes) == len(found["places"]) == found["total"] > 1
    kind, count = found["counts"]["kind"][0]
    assert client.get("/api/failures", params={"kind": kind}).json()["total"] == count
    assert client.get("/api/failures", params={"kind": "' OR 1=1 --"}).json()["total"] == 0
    assert client.get("/api/failures?page=2").json()["rows"] == []
    assert client.get("/api/failures?sort=note;drop").status_code == 422


def test_a_replay_reproduces_the_stored_regret_and_the_rescored_one(client, worst):
    found, later = (client.get(f"/api/failures/{worst}{query}").json() for query in ("", "?version=2"))
    assert found["diagnosis"]["regret"] == pytest.approx(found["case"]["regret"], rel=1e-3)
    assert later["diagnosis"]["regret"] == pytest.approx(found["case"]["latest_regret"], rel=1e-3)


def test_exports_open_in_their_usual_tools(client, worst):
    def fetched(path):
        return io.BytesIO(client.get(f"/api/{path}").content)

    one, whole = (
        pd.read_csv(fetched(f"failures/{worst}/export.csv")),
        pd.read_parquet(fetched("failure-sets/1/export.parquet")),
    )
    assert one["real.position[0]"].tolist() == pytest.approx(whole[whole.episode == worst]["real.position[0]"].tolist())
    case = client.get(f"/api/failures/{worst}").json()["case"]
    for table in (one, whole[whole.episode == worst]):
        row = table.iloc[-1]
        assert (row.failure_kind, row.finder, row.status, row.version) == (
            case["kind"],
            case["finder"],
            case["status"],
            1,
        )
        assert row.regret == pytest.approx(case["regret"])
    assert one[one.kind == "obstacle"]["real.velocity[0]"].isna().all()
    assert Image.open(fetched(f"failures/{worst}/export.gif")).n_frames == one.step.max()


def test_names_stay_text_in_a_spreadsheet_and_any_world_has_a_picture():
    spec, (first, second) = captures("toy_worlds:Homing", 2)
    spec = replace(spec, entities=(replace(spec.entities[0], name="=1+1"), spec.entities[1]))
    assert (
        pd.read_csv(io.BytesIO(episode_tables.encoded(spec, {"real": [first], "predicted": [second]}, "csv"))).entity[0]
        == "'=1+1"
    )
    picture = Image.open(io.BytesIO(SideBySide("toy", spec, first, second, "v1").png(5, "caption")))
    assert picture.width > picture.height


def test_a_picture_plots_the_column_at_fault():
    spec, (real,) = captures("faulty_worlds:Field", 1)
    entity = spec.entities[0]
    fault = Fault(entity.name, entity.kind, "observation.place", 1.0, "north", "observation.place[1]")

    def plotted(*shifts):
        predicted = replace(real, values=real.values + np.float32(shifts))
        return SideBySide("toy", spec, real, predicted, "v1", fault=fault).png(5, "")

    assert plotted(9, 0.1, 0) == plotted(0, 0.1, 0) != plotted(0, 0.2, 0)


def test_a_fault_has_the_step_that_it_has_in_an_export(client):
    for row in client.get("/api/failures").json()["rows"][:3]:
        table = pd.read_csv(io.BytesIO(client.get(f"/api/failures/{row['episode']}/export.csv").content))
        for fault in client.get(f"/api/failures/{row['episode']}").json()["fault_values"]:
            exported = table.set_index(["entity", "step"]).loc[fault["entity"], fault["step"]]
            assert exported[f"real.{fault['name']}"] == pytest.approx(fault["real"], abs=1e-5)


def test_a_set_that_was_stored_with_real_values_among_its_predictions_exports_the_models_own(workspace):
    with open_workspace(workspace) as opened:
        manifest = failure_sets.show(opened, 1)
        helped = manifest | {"files": dict.fromkeys(("real", "predicted"), manifest["files"]["real"])}
        (_, own), (_, again) = (failure_sets.episode_pairs(opened, each)[0] for each in (manifest, helped))
    np.testing.assert_allclose(again.values, own.values, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"headers": {"host": "elsewhere.example"}}, 403),
        ({"headers": {"origin": "http://elsewhere.example"}}, 403),
        ({"headers": {"origin": "http://localhost:9"}}, 403),
        ({"headers": {"content-type": "text/plain"}}, 415),
        ({"json": MARKS | {"note": "x" * MAX_BODY_BYTES}}, 413),
        ({"json": MARKS | {"dismissed": True}}, 400),
        ({"json": {"pinned": "perhaps"}}, 422),
    ],
)
def test_a_bad_request_is_refused_with_a_message(client, worst, options, code):
    answer = client.post(f"/api/failures/{worst}/marks", **{"json": MARKS | {"pinned": True}, **options})
    assert (answer.status_code, bool(answer.json()["error"])) == (code, True)
    assert not client.get(f"/api/failures/{worst}").json()["case"]["pinned"]


def test_a_token_guards_the_api(tmp_path):
    guarded = TestClient(create_app(tmp_path, ExitStack(), token="sesame"), base_url="http://trainer.example")
    codes = [
        guarded.get("/api/links", headers={"authorization": f"Bearer {each}"}).status_code
        for each in ("", "wrong", "sesame")
    ]
    assert codes == [401, 401, 200]
    assert guarded.get("/api.js").status_code == 200


def test_reading_changes_nothing(client, workspace, worst):
    def dump():
        with open_workspace(workspace) as opened, opened.registry.engine.connect() as connection:
            return list(connection.connection.driver_connection.iterdump())

    before = dump()
    for path in (
        "overview",
        "models",
        "models/world_model/2",
        "models/agents/2",
        "agents/2/episodes",
        f"failures/{worst}",
    ):
        assert client.get(f"/api/{path}").status_code == 200
    assert client.get("/api/models/agents/2/promote").status_code == 404
    assert dump() == before


def test_a_dismissed_failure_is_not_open_and_its_note_is_exported_as_text(client):
    before = client.get("/api/failures?status=open").json()
    path = f"/api/failures/{before['rows'][-1]['episode']}"
    assert client.post(f"{path}/marks", json={"dismissed": True, "note": "=1+1\nand more"}).status_code == 200
    after = client.get("/api/failures?status=open").json()
    counts = dict(after["counts"]["status"])
    assert (after["total"], counts["open"], counts["dismissed"]) == (before["total"] - 1, before["total"] - 1, 1)
    row = pd.read_csv(io.BytesIO(client.get(f"{path}/export.csv").content)).iloc[0]
    assert (row.status, row.note) == ("dismissed", "'=1+1\nand more")
    stale = client.post(f"{path}/marks", json={"pinned": True, "dismissed": False, "seen": MARKS})
    assert stale.status_code == 409


def test_the_loser_of_a_race_is_told(client):
    decision = {"seen_champion": 1, "force": True, "reason": "first"}
    assert client.post("/api/models/world_model/2/promote", json=decision).status_code == 200
    late = client.post("/api/models/world_model/rollback", json=decision)
    assert (late.status_code, "Someone else" in late.json()["error"]) == (409, True)


def test_during_a_cycle_only_a_promotion_that_needs_real_steps_is_refused(smoke_copy):
    forced = {"seen_champion": 1, "force": True, "reason": "it can't wait"}
    with ExitStack() as stack, preparing.locked(smoke_copy):
        client = TestClient(create_app(smoke_copy, stack), base_url="http://localhost:3001")
        for name in ("world_model", "agents"):
            assert client.post(f"/api/models/{name}/2/promote", json=forced).json()["version"] == 2
        unjudged = client.post("/api/models/agents/1/promote", json={"seen_champion": 2})
        assert (unjudged.status_code, "a cycle is running" in unjudged.json()["error"]) == (409, True)
