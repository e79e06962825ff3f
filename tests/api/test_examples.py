"""Every Python example of the README and the manual runs. tests/replay runs that of docs/testing.md."""

import csv
import re
import shutil
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import cv2
import pytest

from kiosk import Decision, Outcome, Reason, Site
from kiosk.daemon.control import ControlServer
from kiosk.events.channel import Channel
from kiosk.events.factory import EventFactory
from kiosk.events.publisher import Publisher
from kiosk.events.schema import Health, Origin
from kiosk.models import install
from kiosk.simulator import still
from kiosk.sources.stills import read_photo
from tests.support.models import get_model_directory
from tests.support.video import write_video

PROJECT_ROOT = Path(__file__).parents[2]
SEPARATELY_TESTED_PAGES = {"python.md", "testing.md"}


class FirstOutputError(Exception):
    """Ends an example, which may loop forever, at its first `print`."""


def read_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def photos(tmp_path, monkeypatch, data_directory):
    """Make the working directory hold the files that the examples name. The models are not downloaded."""
    pull_models, model_directory = install.pull_models, get_model_directory()
    monkeypatch.setattr(install, "pull_models", lambda directory, *_: pull_models(directory, model_directory))
    monkeypatch.chdir(tmp_path)
    directory = data_directory / "lfw-colour"
    references, probes = (
        {
            row["person"]: directory / row["color"]
            for row in csv.DictReader((directory / name).read_text().splitlines())
        }
        for name in ("enroll.csv", "probes.csv")
    )
    first_id, second_id, *_ = references
    for name, path in (
        ("alice", references[first_id]),
        ("visitor", probes[first_id]),
        ("bob", references[second_id]),
    ):
        shutil.copy(path, f"{name}.jpg")
    Path("staff.csv").write_text("person,color\nbob,bob.jpg\n")
    write_video("hall.mp4", [cv2.resize(read_photo("visitor.jpg").color, (480, 480))] * 20)


@pytest.mark.usefixtures("photos")
def test_examples_of_the_python_page_print_what_it_says(capsys):
    for example in read_examples(PROJECT_ROOT / "docs/python.md"):
        exec(example, {})
    expected_patterns = [
        "alice",
        "granted match staff-01",
        "denied no_depth staff-01",
        r"valid_until: none -> 2030-06-30 \(narrows access\)",
        re.escape("[('alice', True), ('staff-01', False)]"),
        re.escape("[('bob', 'join')]"),
        "drill",
        r"\d\.\d s alice",
        "guest",
    ]
    output = capsys.readouterr().out
    assert re.fullmatch("\n".join([*expected_patterns, ""]), output), output


@pytest.mark.usefixtures("photos")
def test_examples_of_the_readme_name_the_visitor(capsys):
    frame = still(1)
    for example in read_examples(PROJECT_ROOT / "README.md"):
        exec(example, {"rgb": frame.color, "depth": frame.depth})
    assert capsys.readouterr().out == "alice\ndenied unknown None\n"


@contextmanager
def serve_sockets(config):
    """Publish live grants and answer on the control socket, as a daemon with a camera does."""
    factory, frame, stop_event = EventFactory(config.terminal, Origin.LIVE, 60), still(1), threading.Event()
    zero_fields = {name: 0 for name, field in Health.model_fields.items() if field.is_required()}
    health = Health(**zero_fields | {"state": "ready", "detail": "", "mode": "door"})
    publisher = Publisher(Channel.from_config(config.events, config.site_directory))

    def serve_until_stopped():
        while not stop_event.wait(0.02):
            server.handle_requests(lambda: health, frame)
            grant = Decision(Outcome.GRANTED, Reason.MATCH, "staff-01")
            publisher.publish(factory.create_decision(grant, datetime.now(UTC)))

    with ControlServer(config.daemon.control_socket) as server:
        (thread := threading.Thread(target=serve_until_stopped)).start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
            publisher.close()


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=f"{page.stem}-{index}")
        for page in sorted((PROJECT_ROOT / "docs").glob("*.md"))
        if page.name not in SEPARATELY_TESTED_PAGES
        for index, example in enumerate(read_examples(page))
    ],
)
def test_other_examples_reach_their_first_output(example, tmp_path, monkeypatch):
    def stop_example(*values):
        raise FirstOutputError(*values)

    assert not re.search(r"(https?|rtsps?|tcp)://", example), "an example must not use the network"
    monkeypatch.chdir(tmp_path)
    with (
        Site.create("site", offline=True) as site,
        serve_sockets(site.config),
        pytest.raises(FirstOutputError),
    ):
        exec(example, {"print": stop_example, "config": site.config})
