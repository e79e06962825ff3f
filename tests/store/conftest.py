import pytest

from kiosk.store import NewFace, Person
from tests.support.sites import Site


@pytest.fixture
def populated_site(tmp_path):
    """Return a site with two people, whose faces and templates are placeholder bytes."""
    site = Site(tmp_path / "site", policy={"clock": "trusted", "timezone": "Europe/Berlin"})
    with site.open_store() as store:
        for number in (1, 2):
            person_id = f"staff-0{number}"
            store.people.add(Person(person_id, name=f"Name {number}", card=number))
            store.faces.add(person_id, [NewFace(b"face %d" % number, {"lbp": b"template %d" % number})])
    return site


@pytest.fixture
def site_store(populated_site):
    with populated_site.open_store() as store:
        yield store
