import cv2
import numpy as np
import pytest

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.pipeline import create_detector
from kiosk.simulator import Attack, Pose, Sensor, empty, print_attack, still
from kiosk.simulator.attacks import build_print
from kiosk.simulator.portrait import extract_portrait
from kiosk.sources.manifest import read_manifest
from tests.support.models import load_models
from tests.support.scenes import create_visit_sequence

NOISELESS_SENSOR = Sensor(disparity_noise_px=0, color_noise=0, holes=0)


@pytest.fixture(scope="module")
def victim_frame():
    return still(3)


def get_sheet_vertices_mm(victim_frame, kind, seed):
    (sheet, *_), _ = build_print(extract_portrait(victim_frame), kind, np.random.default_rng(seed))
    return sheet.vertices_mm[np.unique(sheet.triangles)]


def filter_band_pass(frame):
    grey = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.tanh((cv2.GaussianBlur(grey, (0, 0), 2) - cv2.GaussianBlur(grey, (0, 0), 6)) / 4)


def compute_correlation(victim_frame, frame):
    """Return the best correlation with the victim's face over small rotations and 10% of scale."""
    face, search_region = filter_band_pass(victim_frame), filter_band_pass(frame)[150:350, 240:400]
    transforms = [
        cv2.getRotationMatrix2D((320, 240), roll, size)
        for roll in (-4, -2, 0, 2, 4)
        for size in (0.9, 0.95, 1, 1.05)
    ]
    views = [cv2.warpAffine(face, transform, (365, 285))[190:, 275:] for transform in transforms]
    return max(cv2.matchTemplate(search_region, view, cv2.TM_CCOEFF_NORMED).max() for view in views)


@pytest.mark.parametrize("kind", [Attack.FLAT, Attack.CURVED, Attack.BALL, Attack.WRAPPED])
def test_a_print_shows_the_victim_at_life_size(victim_frame, kind):
    wearer = still(8)
    assert (
        compute_correlation(victim_frame, print_attack(victim_frame, kind, wearer=wearer))
        > compute_correlation(victim_frame, wearer) + 0.1
    )


def test_an_ordinary_photo_can_be_printed(victim_frame):
    assert compute_correlation(victim_frame, print_attack(Frame(victim_frame.color))) > 0.6


@pytest.mark.parametrize(("kind", "tilts_deg"), [(Attack.FLAT, (0, 8)), (Attack.TILTED, (14, 41))])
def test_flat_prints_are_planes(victim_frame, kind, tilts_deg):
    rows, columns = np.mgrid[220:270, 300:340]
    z = print_attack(victim_frame, kind, sensor=NOISELESS_SENSOR).depth[rows, columns]
    points = np.column_stack(
        [(z * (columns - 320) / 613).ravel(), (z * (rows - 240) / 613).ravel(), z.ravel()]
    )
    variances, axes = np.linalg.eigh(np.cov(points.T))
    assert variances[0] < 0.5
    assert tilts_deg[0] <= np.degrees(np.arccos(abs(axes[2, 0]))) <= tilts_deg[1]


def test_curved_prints_are_convex_cylinders_on_either_axis(victim_frame):
    axes = set()
    for seed in range(8):
        points = get_sheet_vertices_mm(victim_frame, Attack.CURVED, seed)
        bent = points[points[:, 2] < -5]
        radii = -(bent[:, :2] ** 2 + bent[:, 2:] ** 2) / (2 * bent[:, 2:])
        axis = radii.std(axis=0).argmin()
        assert radii[:, axis].std() < 0.1
        assert 60 <= radii[:, axis].mean() <= 200
        axes.add(axis)
    assert axes == {0, 1}


def test_a_wrapped_print_keeps_the_nose_and_bridges_the_eye_sockets(victim_frame):
    wearer = still(8)
    (sheet, head), _ = build_print(
        extract_portrait(victim_frame), Attack.WRAPPED, np.random.default_rng(0), wearer
    )

    def get_nearest_z(mesh, x, y):
        return mesh.vertices_mm[np.linalg.norm(mesh.vertices_mm[:, :2] - (x, y), axis=1).argmin(), 2]

    assert get_nearest_z(sheet, 25, 33) > get_nearest_z(head, 25, 33) + 4
    assert get_nearest_z(sheet, 3, 3) < -4


def test_the_wrap_is_centred_on_the_nose_of_every_real_wearer(data_directory):
    for row in read_manifest(data_directory / "facex" / "enroll.csv"):
        frame = row.load_frame()
        (detection,) = create_detector(load_models()).detect_in_photo(frame.color)
        portrait = extract_portrait(frame)
        assert np.linalg.norm(detection.landmarks[2] - portrait.nose_px) * portrait.mm_per_px < 12


def test_the_seed_determines_the_attack(victim_frame):
    first, repeated, other = (print_attack(victim_frame, "ball", seed).depth for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_invalid_print_input_raises_a_specific_error(victim_frame):
    with pytest.raises(KioskError, match="not a valid kind of print"):
        print_attack(victim_frame, "mask")
    with pytest.raises(KioskError, match="needs a wearer"):
        print_attack(victim_frame, "wrapped")
    with pytest.raises(KioskError, match="no depth"):
        print_attack(victim_frame, "wrapped", wearer=Frame(victim_frame.color))
    with pytest.raises(KioskError, match="no frontal face"):
        print_attack(Frame(empty()[0].color[:120, :160]))


def test_a_portrait_finds_the_nose_off_centre():
    portrait = extract_portrait(still(5, Pose(0.9, right_m=0.09)))
    assert portrait.nose_px == pytest.approx((381, 240), abs=7)  # a centimetre


def test_real_samples_become_visits_at_true_scale(data_directory):
    samples = [row.load_frame() for row in read_manifest(data_directory / "rap3df" / "enroll.csv")[::40]]
    scene = create_visit_sequence(samples, stay_s=1, gap_s=1)
    for index, sample in enumerate(samples):
        present, absent = scene[20 + 60 * index], scene[50 + 60 * index]
        before, after = extract_portrait(sample), extract_portrait(present)
        assert int(present.depth[240, 320]) == pytest.approx(800, abs=25)
        areas_mm2 = [portrait.silhouette.sum() * portrait.mm_per_px**2 for portrait in (before, after)]
        assert areas_mm2[1] == pytest.approx(areas_mm2[0], rel=0.25)
        assert absent.depth[absent.depth > 0].min() > 2500
