import copy
import shutil

import pytest

from tests.support.daemon import create_enrolled_site


@pytest.fixture(scope="session")
def template_site(tmp_path_factory):
    # A long grant_life_s, so that grants do not expire before a slow test receives them.
    return create_enrolled_site(
        tmp_path_factory.mktemp("model"), events={"grant_life_s": 60, "heartbeat_s": 0.2}
    )


@pytest.fixture
def enrolled_site(template_site, tmp_path):
    """A copy of `template_site`, which is faster than enrolling again."""
    enrolled_site = copy.copy(template_site)
    enrolled_site.directory = shutil.copytree(template_site.directory, tmp_path / "site")
    enrolled_site.config_file = enrolled_site.directory / template_site.config_file.name
    return enrolled_site
