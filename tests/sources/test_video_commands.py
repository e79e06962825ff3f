"""The commands and the daemon, on colour-only sources."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kiosk import Frame
from kiosk.console.supervisor import Supervisor
from kiosk.enrolment.candidates import RefusalError, collect_candidates
from kiosk.face.finder import find_faces
from kiosk.simulator import enrolment, still, visit
from kiosk.sources import open_source
from tests.support.daemon import RunningDaemon
from tests.support.door import DETECTOR
from tests.support.recordings import get_frame_contents
from tests.support.sites import Site, run_kiosk
from tests.support.streams import ENCODED_PASSWORD, USER, Feed, serve_mjpeg
from tests.support.video import write_video


@pytest.fixture(scope="module")
def visit_images():
    scene = visit(1)
    return [scene[index].color for index in range(40, 70, 2)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Return a site in monitor mode, where staff-01 is enrolled from a video."""
    site, scene = Site(tmp_path_factory.mktemp("video") / "site", mode="monitor"), enrolment(1)
    images = (scene[index].color for index in range(0, len(scene), 6))
    result = site.run_kiosk("enroll", "staff-01", write_video(site.directory.parent / "a.mov", images, fps=5))
    assert result.exit_code == 0, result
    return site


def test_a_video_and_its_conversion_replay_identically(site, visit_images, tmp_path):
    video_path, mcap_path = write_video(tmp_path / "a.mp4", visit_images), tmp_path / "a.mcap"
    assert run_kiosk("recording", "convert", video_path, mcap_path).exit_code == 0
    assert get_frame_contents(open_source(mcap_path)) == get_frame_contents(open_source(video_path))
    first, second = (site.run_kiosk("replay", path, "--json") for path in (video_path, mcap_path))
    assert [(record["outcome"], record["person"]) for record in first.records] == [("seen", "staff-01")]
    assert first.stdout == second.stdout


def test_enrolment_from_a_video_takes_only_its_first_person_and_refuses_a_pair():
    first, second = (still(seed).color for seed in (1, 2))

    def collect_faces(images):
        frames = (Frame(image, time_s=index / 2) for index, image in enumerate(images))
        return collect_candidates(frames, DETECTOR, print, is_live=False)

    assert len(collect_faces([first, first, second, second, second, first])) == 2
    with pytest.raises(RefusalError, match="clearly the main one"):
        collect_faces([np.hstack([first, second])])


@pytest.mark.parametrize("depth_unit_m", [0.00001, 0.0001, 0.00016, 0.00025, 0.01])
def test_a_still_with_a_wrong_depth_unit_is_rejected_without_an_exception(depth_unit_m):
    frame = visit(1)[48]
    frame = replace(frame, intrinsics=replace(frame.intrinsics, depth_unit_m=depth_unit_m))
    assert all(observation.rejection_reason for observation in find_faces(frame, DETECTOR))


@pytest.mark.parametrize("start", ["0001-01-01T00:00", "9999-12-31T23:59:59"])
def test_a_start_time_outside_the_date_range_is_an_error(site, start):
    assert "--at" in site.run_kiosk("replay", "sim:visit:1", "--at", start).error_message


def test_the_daemon_names_a_person_in_a_stream_and_never_reveals_its_password(site, visit_images):
    with serve_mjpeg(feed := Feed(lambda index: visit_images[index % len(visit_images)])) as address:
        url = f"http://{USER}:{ENCODED_PASSWORD}@{address}/video?pwd={ENCODED_PASSWORD}"
        with RunningDaemon(site, url) as daemon:
            assert daemon.wait_for_event("decision", person="staff-01").origin == "live"
            child_pids = (
                Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}/children").read_text().split()
            )
            outputs = [Path(f"/proc/{pid}/cmdline").read_text() for pid in child_pids]
            assert "kiosk.sources.video" in outputs[0]
            feed.stop_event.set()
            daemon.wait_for_event("status", state="no_camera")
            outputs += [daemon.log_text, repr(daemon.events), site.run_kiosk("audit", "--json").stdout]
    assert "Kx9" not in "".join(outputs)


def test_the_console_process_gets_no_password_in_its_arguments(site):
    supervisor = Supervisor(site.config_file, [f"daemon.source=rtsp://{USER}:{ENCODED_PASSWORD}@door/live"])
    assert supervisor._command[-1] == "--set=daemon.source=rtsp://***@door/live"
