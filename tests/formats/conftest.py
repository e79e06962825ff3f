import pytest

from tests.formats.fleet_server import start_nats_server
from tests.formats.support import copy_fixtures


@pytest.fixture
def release():
    """The name of the fixture directory. A test module selects another by parametrising this name."""
    return "0.1.0"


@pytest.fixture
def release_directory(release, tmp_path):
    """A copy of the directory `release`."""
    return copy_fixtures(release, tmp_path)


@pytest.fixture
def nats_server(release_directory):
    with start_nats_server(release_directory) as server:
        yield server


@pytest.fixture
def admin_site(release_directory):
    return release_directory / "admin"


@pytest.fixture
def minimal_site(tmp_path):
    """A copy of the directory v1."""
    return copy_fixtures("v1", tmp_path)


@pytest.fixture
def recording_file(minimal_site):
    """Four frames of staff-02, with depth."""
    return minimal_site / "visit.mcap"
