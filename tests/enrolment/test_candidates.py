"""Which face of a 250x250 photo is its subject."""

import pytest

from kiosk.enrolment.candidates import is_dominant
from kiosk.face.detector import Box


@pytest.mark.parametrize(
    ("main", "others", "expected"),
    [
        pytest.param((85, 80), [(0, 50)], True, id="a much smaller bystander"),
        pytest.param((85, 80), [(0, 65)], True, id="centred, with one smaller bystander"),
        pytest.param((85, 80), [(-20, 80), (190, 80)], True, id="centred, between two cut faces"),
        pytest.param((85, 80), [(0, 80)], False, id="centred, beside a whole face of its size"),
        pytest.param((85, 80), [(0, 65), (180, 65)], False, id="a group of three"),
        pytest.param((30, 80), [(190, 80)], False, id="off centre, beside a cut face"),
    ],
)
def test_only_an_unambiguous_subject_is_dominant(main, others, expected):
    main_box, *other_boxes = (Box(x, 80, side, side) for x, side in (main, *others))
    assert is_dominant(main_box, other_boxes, 250, 250) is expected
