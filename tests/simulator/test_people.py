from itertools import combinations

import cv2
import numpy as np
import pytest

from kiosk.simulator import Light, still
from kiosk.simulator.portrait import extract_portrait
from kiosk.sources.manifest import read_manifest

PERSON_COUNT = 16


@pytest.fixture(scope="module")
def still_frames():
    return [still(person) for person in range(PERSON_COUNT)]


def test_the_cascade_finds_people_of_every_skin_tone(still_frames):
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    greys = [cv2.cvtColor(frame.color[120:340:2, 220:420:2], cv2.COLOR_RGB2GRAY) for frame in still_frames]
    assert [len(cascade.detectMultiScale(grey, minSize=(45, 45))) for grey in greys] == [1] * PERSON_COUNT
    tones = [np.median(grey[45:75, 30:70]) for grey in greys]
    assert max(tones) > 2 * min(tones)


def extract_face_texture(frame):
    """Return the face's band-pass texture at 2 mm per pixel, with normalised contrast."""
    portrait = extract_portrait(frame)
    texels = portrait.compute_texels(*np.meshgrid(np.arange(-64, 65, 2.0), np.arange(79, -70, -2.0)))
    grey = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY).astype(np.float32)
    grey = cv2.GaussianBlur(grey, (0, 0), 0.8 / portrait.mm_per_px)
    face = np.log(cv2.remap(grey, texels.astype(np.float32), None, cv2.INTER_LINEAR) + 8)
    band = cv2.GaussianBlur(face, (0, 0), 0.8) - cv2.GaussianBlur(face, (0, 0), 3)
    return np.tanh(band / np.abs(band).mean())


def compute_correlation(first, second):
    return cv2.matchTemplate(first, second[7:-7, 7:-7], cv2.TM_CCOEFF_NORMED).max()


def compute_impostor_percentiles(frames):
    pairs = combinations(map(extract_face_texture, frames), 2)
    return np.percentile([compute_correlation(*pair) for pair in pairs], [50, 95])


def test_simulated_impostors_correlate_no_more_than_real_ones(still_frames, data_directory):
    real_frames = [row.load_frame() for row in read_manifest(data_directory / "rap3df" / "enroll.csv")[:32]]
    assert (compute_impostor_percentiles(still_frames) <= compute_impostor_percentiles(real_frames)).all()


def test_a_persons_texture_is_stable_under_another_light(still_frames):
    relit = still(15, light=Light(brightness=0.7, right_deg=35), seed=1)
    assert relit.color.mean() < 0.8 * still_frames[15].color.mean()
    assert compute_correlation(extract_face_texture(relit), extract_face_texture(still_frames[15])) > 0.8
