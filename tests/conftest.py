import gc
import os
import shutil
import signal
import socket
import uuid

import psycopg
import pytest
from harness import BOAT, FILMED, LIT, REPOSITORY, prowl, runtime, started

from benchmarks.rigs.proxy import S3Proxy
from benchmarks.rigs.storage import Minio, Postgres
from infra import ray_cluster
from prowl.stages import report
from prowl.stages.render import renderer
from prowl.stages.sequence import run_all

SHARED = ("smoke_run", "lit_run", "boat", "filmed", "page")


@pytest.fixture(scope="session", autouse=True)
def no_real_aws():
    """No test, and no command that one starts, may use its user's AWS keys or reach AWS or a metadata service."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
        for name in [name for name in os.environ if name.startswith(("AWS_", "MINIO_"))]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="session", autouse=True)
def one_cache_of_graphs(tmp_path_factory):
    """Compiled steps stay out of the user's own cache. Pytest's workers share them."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def importable_benchmarks():
    """The benchmarks aren't installed, and the processes that tests start need their worlds and rigs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(REPOSITORY), prepend=os.pathsep)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to the same worker. The longest groups go first, so the two end together."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(shared_fixture(item) or item.path.stem))
    items.sort(key=lambda item: (not shared_fixture(item), item.path.parent.name != "end_to_end"))


def shared_fixture(item):
    return next((name for name in SHARED if name in item.fixturenames), None)


def pytest_collection_finish():
    """Garbage collection would take a twentieth of the tests' time, mostly in searching the libraries' objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def ray_session():
    with ray_cluster.connected(None):
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres, monkeypatch):
    """Of a new, empty database."""
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def proxy(minio):
    with S3Proxy(minio.port) as server:
        yield server


@pytest.fixture
def on_servers(minio, postgres_url, monkeypatch):
    """The settings of a workspace on a shared bucket and database."""
    for name, value in minio.client_settings().items():
        monkeypatch.setenv(name, value)
    minio.create_bucket("shared")
    return ["store.url=s3://shared/team", f"store.endpoint={minio.endpoint}", f"registry.url={postgres_url}"]


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished `--preset smoke` run on tag, through Dagster and MinIO. Tests that change it take `smoke_copy`."""
    workspace = tmp_path_factory.mktemp("smoke") / "work space"
    return workspace, prowl(
        workspace, "run", "--preset", "smoke", "world.name=mpe2.simple_tag_v4", "promotion.mode=manual", fresh=True
    )


@pytest.fixture
def smoke(smoke_run):
    return smoke_run[0]


@pytest.fixture
def smoke_copy(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "copy")


@pytest.fixture(scope="session")
def lit_run(tmp_path_factory):
    """What `make play` trains from nothing, in a world with frames, and all that it printed."""
    workspace = tmp_path_factory.mktemp("lit") / "workspace"
    command = ("play", "--train", "--port", "0", "--preset", "smoke", *LIT)
    with started(workspace, *command, until="Ctrl-C", has_children=False) as (process, lines):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    return workspace, "".join(lines)


@pytest.fixture
def lit(lit_run, tmp_path):
    return shutil.copytree(lit_run[0], tmp_path / "lit")


@pytest.fixture(scope="session")
def boat(tmp_path_factory, ray_session):
    """A finished run over three variants of a small world."""
    with runtime(path := tmp_path_factory.mktemp("boat"), *BOAT) as opened:
        run_all(opened)
        report.test_report(opened, 1)
    return path


@pytest.fixture(scope="session")
def filmed(tmp_path_factory, ray_session):
    """A finished run of a world with no adapter, whose renderer learned from the frames of its `render()`."""
    with runtime(path := tmp_path_factory.mktemp("filmed"), *FILMED) as opened:
        run_all(opened)
        renderer(opened, 1)
    return path
