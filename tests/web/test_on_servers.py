"""The console reads and writes a workspace whose registry is on PostgreSQL and whose store is an outside S3 server."""

import io
from contextlib import ExitStack

import pandas as pd
from fastapi.testclient import TestClient
from faulty_worlds import LEDGE
from harness import runtime

from prowl.stages.sequence import run_all
from prowl.web.console.app import create_app


def test_every_page_and_decision_works_on_shared_servers(tmp_path, on_servers, ray_session):
    with runtime(tmp_path, *LEDGE, *on_servers) as opened:
        run_all(opened)
    assert not list(tmp_path.glob("registry.db")) and not (tmp_path / "store").exists()
    with ExitStack() as stack:
        client = TestClient(create_app(tmp_path, stack), base_url="http://localhost:3001")

        def get(path):
            return client.get(f"/api/{path}").raise_for_status()

        def post(path, **body):
            return client.post(f"/api/{path}", json=body)

        listed = get("failures?sort=status&cycle=1").json()
        assert listed["total"] == get("overview").json()["cycles"][0]["failures"] > 0
        failure = f"failures/{listed['rows'][0]['episode']}"
        assert get(f"{failure}?version=2").json()["wrong_endings"][0]["mistake"] == "missed"
        assert get("agents/1/episodes").json()["rows"] and get("trust").json()["verdict"] != "trusted"

        assert post(f"{failure}/marks", dismissed=True, note="naïve 'note'").status_code == 200
        assert post(f"{failure}/marks", note="late", seen={"note": ""}).status_code == 409
        assert dict(get("failures").json()["counts"]["status"])["dismissed"] == 1
        table = pd.read_parquet(io.BytesIO(get("failure-sets/1/export.parquet").content))
        assert table.episode.nunique() == listed["total"] and set(table.note) == {"", "naïve 'note'"}

        assert post("models/world_model/2/promote", seen_champion=1, force=True, reason="why not").status_code == 200
        assert post("models/world_model/rollback", seen_champion=2).status_code == 200
        assert get("models/world_model/2").json()["withdrawn"] and get("models").json()["log"][0]["version"] == 1
        assert [row["withdrawn"] for row in get("patterns").json()["patterns"][0]["errors"]] == [False, True]
