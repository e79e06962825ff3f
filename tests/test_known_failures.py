"""Known failure modes of other products, tested on a complete site."""

import cv2
import numpy as np
import pytest
from PIL import Image

from kiosk import Decision, Frame, Recognizer
from kiosk.simulator import Pose, empty, still, visit
from kiosk.sources.manifest import read_manifest
from tests.support.door import Sample, create_enrolled_pipeline, load_samples
from tests.support.sites import Site


@pytest.fixture(scope="module")
def enrolled_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("known") / "site")
    assert site.run_kiosk("enroll", "staff-01", "sim:enroll:1").exit_code == 0
    return site


@pytest.mark.parametrize("gallery_size", [0, 1, 300])
def test_an_impostor_is_unknown_and_an_ankle_is_no_face(data_directory, gallery_size):
    rows = read_manifest(data_directory / "lfw" / "enroll.csv")[:gallery_size]
    pipeline = create_enrolled_pipeline([Sample(row.person, row.load_frame()) for row in rows])
    room = empty()[0]
    cylinder = np.sqrt(np.maximum(0, 1 - (np.arange(-320, 320) / 40) ** 2)) * np.ones((480, 1))
    color = np.where(cylinder[..., None] > 0, cylinder[..., None] * (225, 180, 150), room.color)
    depth = np.where(cylinder > 0, 650 - 40 * cylinder, room.depth)
    ankle = Frame(color.astype(np.uint8), depth.astype(np.uint16), room.intrinsics)
    impostor = load_samples(data_directory, "enroll")[0].frame
    decisions = [pipeline.identify(frame) for frame in (impostor, ankle)]
    assert [(decision.reason, decision.person) for decision in decisions] == [
        ("unknown", None),
        ("no_face", None),
    ]


@pytest.mark.parametrize(("depth_mm", "reason"), [(300, "spoof"), (0, "no_depth")], ids=["matte", "glass"])
def test_a_selfie_on_a_phone_is_denied_with_or_without_depth(enrolled_site, depth_mm, reason):
    selfie, room = still(1), empty()[0]
    screen = np.s_[90:400, 220:420]
    color, depth = room.color.copy(), room.depth.copy()
    color[screen], depth[screen] = selfie.color[screen], depth_mm
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        assert recognizer.identify(selfie).outcome == "granted"
        decision = recognizer.identify(Frame(color, depth, room.intrinsics))
    assert (decision.outcome, decision.reason) == ("denied", reason)


def test_a_visit_does_not_update_the_enrolled_faces(enrolled_site):
    def read_faces():
        with enrolled_site.open_store() as store:
            return {face_id: store.faces.get_data(face_id) for face_id in store.faces.get_changes().added}

    original_faces = read_faces()
    with Recognizer.open(enrolled_site.config_file) as recognizer:
        score = recognizer.identify(probe := still(1, Pose(yaw_deg=25))).score
        results = [result for frame in visit(1, stay_s=0.3) for result in recognizer.step(frame)]
        assert [result.outcome for result in results if isinstance(result, Decision)] == ["granted"]
        assert recognizer.identify(probe).score == score
    assert read_faces() == original_faces


def test_a_phone_portrait_with_a_korean_name_enrols(tmp_path):
    site, photo_path = Site(tmp_path / "site"), tmp_path / "사진 02.JPG"
    upright_image = cv2.resize(still(2).color[:, 140:500], (3024, 4032))
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation tag: stored rotated by 90 degrees, as phones do
    Image.fromarray(np.rot90(upright_image)).save(photo_path, exif=exif)
    assert site.run_kiosk("enroll", "직원-02", photo_path).exit_code == 0
    assert [record["person"] for record in site.run_kiosk("people", "list", "--json").records] == ["직원-02"]
