import shutil

import pytest
from harness import prowl

from infra import ray_cluster


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to the same worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("smoke" if "smoke_run" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def ray_session():
    with ray_cluster.connected(None):
        yield


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished `--preset smoke` run on tag, through Dagster and MinIO. Tests that change it take `smoke_copy`."""
    workspace = tmp_path_factory.mktemp("smoke") / "work space"
    return workspace, prowl(
        workspace, "run", "--preset", "smoke", "world.name=mpe2.simple_tag_v4", "promotion.mode=manual"
    )


@pytest.fixture
def smoke(smoke_run):
    return smoke_run[0]


@pytest.fixture
def smoke_copy(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "copy")
