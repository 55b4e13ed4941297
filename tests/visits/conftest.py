import tarfile

import pytest


@pytest.fixture(scope="session")
def real_visits(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("visits")
    for path in (shared / "data" / "visits").glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(root, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    return root
