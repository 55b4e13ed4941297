import gc
import os
import tarfile

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from lesionwise.support.executor import collect_garbage_seldom
from tests import services
from tests.archives import Nbia
from tests.command import Command
from tests.paths import SHARED

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """The test processes start after this, and each has one core. Idle threads would spin on the other's."""
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    collect_garbage_seldom()
    gc.freeze()  # some libraries ask for a full collection on every call


def pytest_collection_modifyitems(items):
    """A test whose fixtures start a server is slow, marked so or not."""
    for item in items:
        if {"prefect_api", "s3"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test may find the user's Prefect server or cloud account, or ask a metadata address for one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "DASK_", "SLURM_"))]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("prefect")
        settings = {
            "PREFECT_HOME": home,
            "DO_NOT_TRACK": 1,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": home / "absent",
            "AWS_SHARED_CREDENTIALS_FILE": home / "absent",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{services.free_port()}",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": "test-access-key",
            "AWS_SECRET_ACCESS_KEY": services.SECRET,
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        why = "the real test data is not in ../shared/data (see CONTRIBUTING.md)"
        (pytest.fail if os.environ.get("LESIONWISE_REQUIRE_ALL_TESTS") else pytest.skip)(why)
    return SHARED


@pytest.fixture(scope="session")
def unpack(shared, tmp_path_factory):
    """The folder of one real imaging case, unpacked once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "imaging"
    root.mkdir(exist_ok=True)

    def folder(name):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                with tarfile.open(shared / "data" / "imaging" / f"{name}.tar.xz") as archive:
                    archive.extractall(root, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
        return root / name

    return folder


@pytest.fixture(scope="session")
def field_case(shared, tmp_path_factory):
    """The folder of one case in field_cases.tar.xz or more_field_cases.tar.xz."""
    root = tmp_path_factory.mktemp("field")
    for name in ("field_cases", "more_field_cases"):
        with tarfile.open(shared / "data" / f"{name}.tar.xz") as archive:
            archive.extractall(root, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    folders = {folder.name: folder for folder in root.glob("*/*")}
    return folders.__getitem__


@pytest.fixture(scope="session")
def prefect_api(_isolated, tmp_path_factory):
    with services.prefect_server(tmp_path_factory.mktemp("server")) as api:
        yield api


@pytest.fixture(scope="session")
def lesionwise(prefect_api):
    """The real command. It uses one long-lived Prefect server, to save each test starting its own."""
    return Command({"PREFECT_API_URL": prefect_api})


@pytest.fixture(scope="session")
def s3(_isolated):
    with services.moto() as endpoint:
        yield endpoint


@pytest.fixture
def nbia():
    server = Nbia()
    yield server
    server.close()
