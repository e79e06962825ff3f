"""The extractors that need no downloaded model."""

import csv
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from skimage.feature import local_binary_pattern

from kiosk.errors import KioskError
from kiosk.evaluation.papers.hmm import WAVELETS, PaperHmm, transform_2d, transform_3d
from kiosk.evaluation.papers.icp import Icp
from kiosk.evaluation.papers.subspaces import Fld2d, Pca2d
from kiosk.features.extractor import TrainableExtractor
from kiosk.features.hmm.extractor import Hmm2dExtractor
from kiosk.features.lbp import LbpExtractor, compute_lbp_codes

EXTRACTOR_FACTORIES = {
    "lbp": LbpExtractor,
    "2dpca": Pca2d,
    "2dfld": Fld2d,
    "lbp+2dpca": partial(Pca2d, compute_lbp_codes),
    "lbp+2dfld": partial(Fld2d, compute_lbp_codes),
    "hmm2d": Hmm2dExtractor,
    "hmm2d level 3": partial(Hmm2dExtractor, level=3),
    "paper 2d": PaperHmm.for_intensity,
    "paper 3d": PaperHmm.for_depth,
    "icp": partial(Icp, pitch_mm=2),
}
for_each_extractor = pytest.mark.parametrize(
    "create_extractor", EXTRACTOR_FACTORIES.values(), ids=EXTRACTOR_FACTORIES
)


def create_surface(seed, shape=(80, 72), blur_px=3):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), blur_px)
    return (100 + 8 * noise / noise.std()).astype(np.float32)


def compute_scores(extractor, references, people, probes):
    if isinstance(extractor, TrainableExtractor):
        extractor.fit(references, people)
    templates = np.stack([extractor.extract_reference(image) for image in references])
    return np.stack([extractor.compare(extractor.extract_probe(image), templates) for image in probes])


def compute_rank1(extractor, directory):
    columns = []
    for manifest in "enroll.csv", "probes.csv":
        rows = list(csv.DictReader((directory / manifest).read_text().splitlines()))
        images = [cv2.imread(str(directory / row["color"]), cv2.IMREAD_GRAYSCALE) for row in rows]
        columns += [image.astype(np.float32) for image in images], np.array([row["person"] for row in rows])
    references, people, probes, probe_people = columns
    return np.mean(
        people[compute_scores(extractor, references, people, probes).argmax(axis=1)] == probe_people
    )


@for_each_extractor
def test_one_reference_per_person_identifies_noisy_copies(create_extractor):
    references = [create_surface(seed) for seed in range(3)]
    probes = [image + (create_surface(9, blur_px=0.5) - 100) / 80 for image in references]
    scores = compute_scores(create_extractor(), references, "abc", probes)
    assert scores.dtype == np.float32
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]


@for_each_extractor
def test_one_blank_reference_gives_finite_scores(create_extractor):
    blank = np.zeros((40, 36), np.float32)
    assert np.isfinite(
        compute_scores(create_extractor(), [blank], "a", [blank, create_surface(0, blank.shape)])
    ).all()


def test_differently_configured_extractors_have_different_ids():
    assert len({create_extractor().id for create_extractor in EXTRACTOR_FACTORIES.values()}) == len(
        EXTRACTOR_FACTORIES
    )


@pytest.mark.parametrize(("name", "min_rank1"), [("orl", 0.96), ("yaleb", 0.93)])
def test_hmm2d_on_real_faces_with_no_score_normalisation(data_directory, name, min_rank1):
    assert compute_rank1(Hmm2dExtractor(), data_directory / name) >= min_rank1


# On crops this small, most of the paper's 60 vectors hold noise.
@pytest.mark.parametrize(("name", "min_rank1"), [("lbp", 0.85), ("2dpca", 0.8), ("2dfld", 0.75)])
def test_comfusface_on_real_faces(data_directory, name, min_rank1):
    assert compute_rank1(EXTRACTOR_FACTORIES[name](), data_directory / "orl") >= min_rank1


def test_hmm2d_ignores_brightness_contrast_and_who_else_is_enrolled():
    face = create_surface(0)
    alone = compute_scores(Hmm2dExtractor(), [face], "a", [face, 3 * face - 150])
    among_others = compute_scores(Hmm2dExtractor(), [face, create_surface(1)], "ab", [face])
    assert alone[1, 0] == pytest.approx(alone[0, 0], abs=0.02)
    assert among_others[0, 0] == alone[0, 0]


def test_hmm2d_scores_featureless_images_below_zero_even_against_themselves():
    blank = np.zeros((80, 72), np.float32)
    stripes = blank + np.float32(50) * (np.arange(80, dtype=np.float32)[:, None] % 2)
    scores = compute_scores(
        Hmm2dExtractor(), [create_surface(0), blank, stripes], "abc", [create_surface(0), blank, stripes]
    )
    assert scores[0, 0] > 0
    assert (scores.ravel()[1:] < 0).all()


def test_hmm2d_rejects_templates_of_another_extractor():
    with pytest.raises(ValueError, match="not made by hmm2d"):
        Hmm2dExtractor().compare(
            Hmm2dExtractor().extract_probe(create_surface(0)),
            LbpExtractor().extract_reference(create_surface(0))[None],
        )


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@given(st.integers(0, 999), st.integers(3, 30), st.integers(3, 30))
def test_lbp_codes_equal_those_of_scikit_image(seed, height, width):
    image = np.random.default_rng(seed).uniform(0, 255, (height, width)).astype(np.float32)
    np.testing.assert_array_equal(compute_lbp_codes(image), local_binary_pattern(image, 8, 1)[1:-1, 1:-1])


def test_lbp_counts_a_tie_as_one_and_keeps_three_bands_apart():
    template = LbpExtractor().extract_reference(np.full((32, 12), 77.7, np.float32))
    assert template.shape == (768,)
    np.testing.assert_allclose(template[255::256], 1 / 3)
    assert LbpExtractor().compare(template, template[None]) == pytest.approx(1)


def test_2dpca_follows_equations_6_to_10():
    images = np.stack([create_surface(seed, blur_px=0.5) for seed in range(6)])
    axes = np.linalg.svd((images - images.mean(axis=0)).reshape(-1, 72), full_matrices=False)[2][:60].T
    expected = np.linalg.norm((images[1:] - images[0]) @ axes, axis=1).sum(axis=1)
    np.testing.assert_allclose(
        compute_scores(Pca2d(), images, "abcdef", images[:1])[0, 1:], -expected, rtol=1e-3
    )


def test_2dfld_selects_the_discriminant_axis_and_2dpca_the_axis_of_most_variance():
    rng = np.random.default_rng(0)
    images = (rng.normal(size=(20, 30, 3)) * [50, 1, 1]).astype(np.float32)
    images[10:, :, 1] += 10
    for extractor, column in (Pca2d(), 0), (Fld2d(), 1):
        extractor.fit(images, "a" * 10 + "b" * 10)
        assert abs(extractor.axes[column, 0]) > 0.99


def test_the_2d_vectors_are_nearly_invariant_to_exposure():
    image = create_surface(0, (220, 220))
    image = 100 + 100 * (image - image.min()) / np.ptp(image)
    assert transform_2d(image, "db1") == pytest.approx(transform_2d(image / 2, "db1"), abs=0.05)


def test_the_3d_vectors_are_the_surface_slope():
    ramp_mm = np.tile(np.arange(220, dtype=np.float32) / 4, (220, 1))
    row_slopes, column_slopes = transform_3d(ramp_mm, "db10")[6:-6, 6:-6].transpose(2, 0, 1)
    assert row_slopes == pytest.approx(0, abs=1e-3)
    assert column_slopes == pytest.approx(
        0.5 * np.sqrt(2), abs=1e-3
    )  # 0.5 mm a block, times the filter's gain


@pytest.mark.parametrize("wavelet", WAVELETS)
def test_every_wavelet_of_table_1_works(wavelet):
    images = [create_surface(0), create_surface(1)]
    assert compute_scores(PaperHmm.for_intensity(wavelet), images, "ab", images).argmax(axis=1).tolist() == [
        0,
        1,
    ]
    assert transform_3d(images[0], wavelet).shape == (10, 9, 2)


def test_an_unknown_wavelet_is_rejected_with_the_choices():
    with pytest.raises(KioskError, match=r"'db99'.*db10"):
        PaperHmm.for_depth("db99")


def test_icp_undoes_a_rigid_motion():
    def compute_depth_mm(x, y, nose_mm):
        return -(x**2) / 150 - y**2 / 300 + nose_mm * np.exp(-(x**2) / 200 - y**2 / 600)

    y, x = np.mgrid[-79:80:2, -71:72:2].astype(float)
    rotation, moved = Rotation.from_euler("xyz", [4, -5, 3], degrees=True).as_matrix(), np.zeros_like(x)
    for _ in range(20):  # Slide along each ray onto the rotated and shifted surface.
        u, v, w = np.moveaxis(np.dstack([x, y, moved]) @ rotation + [3, -2, 0], -1, 0)
        moved += compute_depth_mm(u, v, 25) - w
    references = [compute_depth_mm(x, y, nose_mm).astype(np.float32) for nose_mm in (25, 18)]
    same, other = -compute_scores(Icp(pitch_mm=2), references, "ab", [(moved + 700).astype(np.float32)])[0]
    assert same < 0.05
    assert other > 0.5
