"""Pruning, copying, mending and examining a workspace."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import alembic.command
import alembic.config
import dagster
import pytest
import sqlalchemy
from fastapi.testclient import TestClient
from harness import SUPPORT, prowl, prowl_json, runtime

from benchmarks.faults import audit
from benchmarks.rigs import mounts
from benchmarks.rigs.proxy import THROTTLES
from infra.errors import Busy, Damaged, NotFound, Refused, Throttled
from infra.registry.database import VERSION_TABLE
from infra.registry.tables import Cycle, EpisodeBatch, FailureCase, StoredObject
from prowl import load_agents, load_world
from prowl.config.reading import read_overrides
from prowl.errors import ProwlError
from prowl.mining.confirmed import cases
from prowl.operations import decisions
from prowl.operations.maintenance import copying, doctor, verifying
from prowl.operations.maintenance.pruning import gc
from prowl.stages import cycle
from prowl.stages.sequence import run_all
from prowl.web.console.app import create_app
from prowl.workspace import cycles, models, open_workspace, preparing


@pytest.fixture(scope="module")
def aged_once(tmp_path_factory, ray_session):
    """Five cycles, in which nothing was promoted."""
    path = tmp_path_factory.mktemp("aged") / "workspace"
    settings = ["world.name=toy_worlds:Homing", "promotion.mode=manual", "mining.min_regret=0", "finetune.steps=5"]
    with runtime(path, *settings, "cycles=5", "budget.per_cycle=200") as opened:
        run_all(opened)
    return path


@pytest.fixture
def aged(aged_once, tmp_path):
    return shutil.copytree(aged_once, tmp_path / "aged")


def copy(source, target, *settings):
    with open_workspace(source) as opened:
        storage = read_overrides(settings) if settings else copying.STANDALONE
        return copying.copy(opened, target, storage, lambda *_: None, print)


def files(path):
    return {file.name for file in (path / "store").rglob("*") if file.is_file()}


def test_gc_lists_first_and_then_removes_what_nothing_needs(aged, tmp_path):
    with open_workspace(aged) as opened:
        orphan = opened.store.put(b"left by a killed run")
    (aged / "store" / "objects" / orphan[:2] / ".partial-x").write_bytes(b"half")
    before, contents = files(aged), audit.contents(aged)
    listed = prowl_json(aged, "gc", "--keep-cycles", 0)
    assert files(aged) == before
    removed = prowl_json(aged, "gc", "--keep-cycles", 0, "--apply")
    assert removed["items"] == listed["items"] and {orphan, ".partial-x"} < before - files(aged)
    assert removed["kept_bytes"] == sum(file.stat().st_size for file in (aged / "store").rglob("*") if file.is_file())
    assert (audit.contents(aged), list(audit.flaws(aged))) == (contents, [])
    with open_workspace(aged) as opened:
        assert models.pruned(opened, "agents") == {2, 3, 4} and 2 in models.pruned(opened, "world_model")
        assert gc(opened, 0)["items"] == []
        with pytest.raises(Refused, match="prowl gc"):
            decisions.promote(opened, "agents@v2", force=True, reason="why not")
    with ExitStack() as stack:
        client = TestClient(create_app(aged, stack), base_url="http://localhost")
        episode = client.get("/api/failures?cycle=2").json()["rows"][0]["episode"]
        assert 2 not in client.get(f"/api/failures/{episode}").json()["versions"]
        shown = client.get("/api/models/world_model/2").raise_for_status().json()
        assert shown["pruned"] and shown["comparison"] is None and shown["lineage"]["parent"] == 1
    with runtime(aged, "cycles=6", "budget.per_cycle=200") as opened:
        run_all(opened)


def test_gc_keeps_what_a_pin_a_rollback_or_a_running_cycle_needs(aged):
    with runtime(aged, "cycles=6", "budget.per_cycle=200") as opened:
        workspace = opened.workspace
        with workspace.registry.transaction() as tx:
            episode = tx.all(FailureCase, cycle=2)[0].episode
        cases.mark(workspace, episode, pinned=True, dismissed=False, note="")
        for number in (2, 6):
            decisions.promote(workspace, f"agents@v{number}", force=True, reason="by hand")
        cycle.failure_set(opened, 6)
        drafted = workspace.store.put(b"stored, and not yet registered")
        assert prowl_json(aged, "gc", "--keep-cycles", 0, "--apply")["running"]
        assert models.pruned(workspace, "agents") == {3, 4} and workspace.store.get(drafted)
        run_all(opened)
        assert decisions.roll_back(workspace, "agents")["version"] == 2
    assert load_agents(workspace=aged) and load_world("world_model@v2", aged, compiled=False)


def test_gc_deletes_nothing_that_it_could_not_read(aged, tmp_path, on_servers, proxy, monkeypatch):
    monkeypatch.setattr(Throttled, "least_wait_s", 0.1)
    copy(aged, tmp_path / "on s3", on_servers[0], f"store.endpoint={proxy.endpoint}")
    with open_workspace(tmp_path / "on s3") as opened:
        store = opened.store
        episodes, rotten, junk = (store.put(data) for data in (b"PAR1 episodes", b"PAR1 more", b"junk"))
        store._write(store.uri(rotten).removeprefix(f"{store.url}/"), b"PAR? more")
        before = store.sizes()
        for digest, work in (
            (episodes, lambda: gc(opened, apply=True)),
            (models.find(opened, "agents@v1").digest, lambda: verifying.verify(opened, lambda *_: None)),
        ):
            proxy.rule = lambda request, digest=digest: THROTTLES[0] if digest in request.path else None
            with pytest.raises(Throttled):
                work()
        proxy.rule = None
        assert store.sizes() == before
        assert gc(opened, apply=True)["unreadable"] == [rotten]
        assert before.keys() - store.sizes().keys() == {junk}


def go_back_to_schema(registry, revision):
    """Replaces a registry with one of an earlier schema that has the same rows."""
    newer = registry.rename(registry.with_name("newer.db"))
    engine = sqlalchemy.create_engine(f"sqlite:///{registry}", poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        connection.exec_driver_sql("ATTACH ? AS newer", (str(newer),))
        config = alembic.config.Config(attributes={"connection": connection})
        config.set_main_option("script_location", "infra.registry:migrations")
        alembic.command.upgrade(config, revision)
        inspector = sqlalchemy.inspect(connection)
        for table in set(inspector.get_table_names()) - {VERSION_TABLE}:
            columns = ", ".join(f'"{column["name"]}"' for column in inspector.get_columns(table))
            connection.exec_driver_sql(f"INSERT INTO main.{table} SELECT {columns} FROM newer.{table}")
    newer.unlink()


@pytest.mark.skipif(not mounts.possible(), reason="no user namespaces")
@pytest.mark.parametrize("store", ["folder", "minio"])
def test_status_backup_and_gc_work_on_a_full_disk(aged, tmp_path, store):
    copy(aged, source := tmp_path / "source", f"store.url={store}")
    if store == "folder":
        go_back_to_schema(source / "registry.db", "0007")  # There is no room for the migration either.
    else:
        (source / "dagster").mkdir()
        with dagster.DagsterInstance.local_temp(str(source / "dagster")) as instance:
            finished = dagster.DagsterRunStatus.SUCCESS
            instance.add_run(dagster.DagsterRun(job_name="cycle", status=finished, tags={"prowl/cycle": "1"}))
    commands = [["status"], ["backup", str(tmp_path / "backup")], ["gc", "--keep-cycles", "0", "--apply"]]
    script = [sys.executable, SUPPORT / "full_disk.py", source, tmp_path / "after", json.dumps(commands)]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (status, _), (backup, _), (removed, free) = json.loads(done.stdout)
    assert len(status["cycles"]) == 5 and backup["damaged"] == [] and free > 0
    assert any("Dagster" in item["what"] for item in removed["items"]) == (store == "minio")
    for path in (tmp_path / "backup", tmp_path / "after"):
        assert (audit.contents(path), audit.damaged(path)) == (audit.contents(aged), [])
    with open_workspace(tmp_path / "after") as opened:
        assert models.pruned(opened, "agents") == {2, 3, 4}


def test_a_mistyped_bucket_is_named_and_no_workspace_is_made(aged, tmp_path, on_servers):
    settings = ["store.url=s3://shraed/team", on_servers[1]]
    for _ in range(2):
        with pytest.raises(NotFound, match="no bucket 'shraed'"):
            copy(aged, tmp_path / "copy", *settings)
    assert not (tmp_path / "copy" / "workspace.json").exists()


def test_a_backup_is_whole_is_brought_up_to_date_and_mends(aged, tmp_path):
    backup = tmp_path / "back up"
    assert prowl_json(aged, "backup", backup)["copied"] == len(files(aged))
    with open_workspace(aged) as opened:
        decisions.promote(opened, "agents@v3", force=True, reason="by hand")
        digest = models.find(opened, "agents@v3").digest
    assert copy(aged, backup)["copied"] == 0
    assert audit.contents(backup) == audit.contents(aged)

    next(aged.rglob(digest)).write_bytes(b"rot")
    assert "agents@v3 weights" in prowl(aged, "verify", code=1).stdout
    assert prowl_json(aged, "verify", "--mend-from", backup)["mended"] == ["agents@v3 weights"]
    assert audit.damaged(aged) == []

    with open_workspace(backup) as opened:
        decisions.roll_back(opened, "agents")
    for target, cause in ((backup, "has been used"), (aged, "itself"), (tmp_path, "neither empty")):
        with pytest.raises(ProwlError, match=cause):
            copy(aged, target)


def test_updating_a_backup_keeps_pruned_weights_and_replaces_rot(aged, tmp_path):
    copy(aged, backup := tmp_path / "backup")
    with open_workspace(aged) as opened:
        gc(opened, 0, apply=True)
        digest = models.find(opened, "agents@v1").digest
    (rotten := next(backup.rglob(digest))).write_bytes(rotten.read_bytes()[::-1])
    assert [copy(aged, backup)["copied"] for _ in range(2)] == [1, 0]
    assert audit.damaged(backup) == [] and load_agents("agents@v2", backup)

    with runtime(backup, "cycles=9"):
        pass
    with pytest.raises(ProwlError, match="has been used"):
        copy(aged, backup)


def test_a_damaged_object_is_named_and_the_rest_is_backed_up(aged, tmp_path):
    with open_workspace(aged) as opened:
        digest = models.find(opened, "agents@v3").digest
    next(aged.rglob(digest)).unlink()
    assert "agents@v3 weights" in prowl(aged, "backup", tmp_path / "backup", code=1).stdout
    assert audit.damaged(tmp_path / "backup") == [digest]


def test_an_older_registry_costs_no_episode_here_or_in_a_backup(aged, tmp_path):
    copy(aged, tmp_path / "backup")
    with open_workspace(aged) as opened:
        with opened.registry.transaction() as tx:
            lost = {batch.digest for batch in tx.all(EpisodeBatch, cycle=5)}
            for row in (
                row for key in lost for kind in (EpisodeBatch, StoredObject) for row in tx.all(kind, digest=key)
            ):
                tx.session.delete(row)
        gc(opened, apply=True)
    assert lost and lost <= files(aged)
    with pytest.raises(ProwlError, match="has lost"):
        copy(aged, tmp_path / "backup")


def test_an_interrupted_copy_is_no_workspace_and_resumes(aged, tmp_path):
    def interrupt(task, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with open_workspace(aged) as opened, pytest.raises(KeyboardInterrupt):
        copying.copy(opened, tmp_path / "copy", {}, interrupt, print)
    assert not (tmp_path / "copy" / "workspace.json").exists()
    assert copy(aged, tmp_path / "copy")["copied"] == len(files(aged)) - 5


def test_two_workspaces_share_a_bucket_and_a_database_untouched(aged, tmp_path, on_servers, postgres):
    first, second, original = tmp_path / "first", tmp_path / "second", audit.contents(aged)
    copy(aged, first, *on_servers[:2], on_servers[2].replace("prowl@", f"prowl:{postgres.password}@"))
    copy(aged, second, *on_servers)
    assert postgres.password not in (first / "workspace.json").read_text()
    with runtime(first, *on_servers, "cycles=6", "budget.per_cycle=200") as opened:
        run_all(opened)
        with pytest.raises(Busy, match="a copy"), runtime(shutil.copytree(first, tmp_path / "twin"), *on_servers):
            pass
    with open_workspace(first) as opened:
        assert gc(opened, 0, apply=True)["bytes"] > 0
    assert (audit.contents(second), audit.damaged(second), audit.damaged(first)) == (original, [], [])

    with ExitStack() as stack:
        here, there = (TestClient(create_app(path, stack), base_url="http://localhost") for path in (aged, second))
        for route in ("failures", "failures?status=pinned&sort=kind", "models"):
            assert there.get(f"/api/{route}").raise_for_status().json() == here.get(f"/api/{route}").json()
    copy(first, tmp_path / "home again")
    assert audit.contents(tmp_path / "home again") == audit.contents(first)


def test_gc_asks_before_trusting_a_folder_that_was_moved_or_copied(aged, tmp_path, on_servers):
    copy(aged, tmp_path / "old", *on_servers[:2])
    with runtime(tmp_path / "old", *on_servers[:2]):
        pass
    with open_workspace((tmp_path / "old").rename(tmp_path / "new")) as opened:
        with pytest.raises(ProwlError, match="--only-copy"):
            gc(opened, apply=True)
        gc(opened, apply=True, only_copy=True)
        assert gc(opened)["items"] == [] and cycles.completed(opened) == 5


def test_an_emptied_registry_is_not_taken_for_a_new_one(aged):
    with open_workspace(aged) as opened:
        with opened.registry.engine.begin() as connection:
            connection.execute(Cycle.__table__.delete())
        with pytest.raises(Damaged, match="knows nothing"):
            gc(opened, apply=True)
    with pytest.raises(Damaged, match="knows nothing"), runtime(aged):
        pass


def test_a_newer_workspace_is_refused(aged):
    record = json.loads((aged / "workspace.json").read_text())
    (aged / "workspace.json").write_text(json.dumps(record | {"format": 99, "new field": 1}))
    assert "Upgrade Prowl" in prowl(aged, "status", code=2).stderr


def test_the_doctor_passes_a_sound_workspace(aged):
    assert "Loaded agents@v1" in prowl(aged, "doctor").stdout


@pytest.mark.parametrize(
    ("setting", "check", "advice"),
    [
        ("world.name=nowhere:make", "reference", "no module 'nowhere'"),
        ("finetune.ranks=999", "hardware", "Ask for less"),
        ("ray.address=head", "cluster", "HOST:PORT"),
        ("store.url=s3://shraed", "store", "no bucket 'shraed'"),
        ("PGPASSWORD", "registry", "PGPASSWORD"),
        ("AWS_SECRET_ACCESS_KEY", "store", "AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_the_doctor_names_one_trouble_and_creates_nothing(tmp_path, on_servers, monkeypatch, setting, check, advice):
    if "=" not in setting:
        monkeypatch.setenv(setting, "not-the-secret")
    chosen = preparing.choose(tmp_path / "new", None, read_overrides([*on_servers, *[setting] * ("=" in setting)]))
    (trouble,) = [finding for finding in doctor.examine(tmp_path / "new", chosen) if not finding.ok]
    assert trouble.check == check and advice in trouble.detail and "not-the-secret" not in trouble.detail
    assert not (tmp_path / "new").exists()
