import cv2
import numpy as np
import pytest

from kiosk.face.finder import find_faces
from kiosk.face.yunet import YuNetDetector
from kiosk.features.network import NetworkExtractor
from kiosk.frames import Frame
from kiosk.simulator import print_attack, still
from kiosk.sources.manifest import read_manifest
from tests.support.models import load_models


@pytest.fixture
def yunet_detector():
    return YuNetDetector(load_models().detector)


@pytest.fixture(scope="module")
def colour_photos(data_directory):
    return [row.load_frame().color for row in read_manifest(data_directory / "lfw-colour" / "enroll.csv")[:8]]


def embed_photo(color, detector):
    return NetworkExtractor(load_models()).extract_probe(find_faces(Frame(color), detector)[0].face)


@pytest.mark.parametrize("roll_deg", [30, -45, 90, -90, 180])
def test_a_rotated_photo_is_levelled(yunet_detector, colour_photos, roll_deg):
    for color in colour_photos:
        rotated = cv2.warpAffine(color, cv2.getRotationMatrix2D((125, 125), roll_deg, 1), (250, 250))
        level, levelled = (embed_photo(image, yunet_detector)[None] for image in (color, rotated))
        assert NetworkExtractor.compute_similarities(level, levelled) > 0.85


def test_tight_crops_of_every_group_have_a_face(yunet_detector, data_directory):
    rows = read_manifest(data_directory / "fairface" / "faces.csv")[::70]
    assert len({row.fields["group"] for row in rows}) == 14
    assert sum(not yunet_detector.detect_in_photo(row.load_frame().color) for row in rows) <= 0.05 * len(rows)


def test_a_small_face_in_a_large_photo_is_found(yunet_detector, colour_photos):
    canvas = np.full((2400, 3200, 3), 120, np.uint8)
    canvas[300:550, 2000:2250] = colour_photos[1]
    (detection, *_) = yunet_detector.detect_in_photo(canvas)
    assert detection.box.centre == pytest.approx((2125, 425), abs=25)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4000), (3, 5), (480, 640)])
def test_noise_of_any_size_has_no_face(yunet_detector, shape):
    color = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert yunet_detector.detect_in_photo(color) == []
    assert yunet_detector.detect_in_region(color, 60) == []


def test_depth_restricts_the_search_to_a_head_and_finds_a_print(yunet_detector, monkeypatch):
    input_areas, predict_faces = [], yunet_detector.network.predict_faces

    def record_input(color):
        input_areas.append(color.shape[0] * color.shape[1])
        return predict_faces(color)

    monkeypatch.setattr(yunet_detector.network, "predict_faces", record_input)
    assert find_faces(still(1), yunet_detector)[0].pose is not None
    assert find_faces(print_attack(still(1), "flat", 0), yunet_detector)[0].face is not None
    assert max(input_areas) < 640 * 480 / 4
