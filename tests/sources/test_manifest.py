import shutil
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kiosk import KioskError
from kiosk.sources.folder import write_folder
from kiosk.sources.manifest import read_manifest
from tests.support.recordings import get_frame_contents, make_noise_frames


@pytest.fixture
def read_manifest_text(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, level in (("a.png", 10), ("직원 é.png", 20)):
        Image.new("L", (4, 4), level).save(tmp_path / "photos" / name)

    def write_and_read(text, encoding="utf-8", **options):
        (tmp_path / "staff.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "staff.csv", **options)

    return write_and_read


CLEAN = "person,color,Valid From\n007,photos/a.png,2030\n직원-é,photos/직원 é.png,\n"
EXPORT_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("person,color", "PERSON,Colour"),
    "title": "Photo\nStaff, by person; 2030\n,,\n" + CLEAN.replace("color", "Photo"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "backslashes": CLEAN.replace("photos/", ".\\photos\\"),
    "path case": CLEAN.replace("photos/a.png", "Photos/A.PNG"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "short and padded rows": CLEAN.replace("png,\n", "png\n").replace("2030", "2030,,,"),
    "second header": CLEAN.replace("직원-é,photos/직원 é.png,", "Photo,person\nphotos/직원 é.png,직원-é"),
    "header repeated": CLEAN.replace("2030\n", "2030\nperson,color,Valid From\n"),
}


@pytest.mark.parametrize("text", EXPORT_VARIANTS.values(), ids=EXPORT_VARIANTS)
def test_each_export_variant_gives_the_same_rows(read_manifest_text, text):
    rows = [
        (row.person, row.fields.get("valid_from", ""), row.load_frame().color[0, 0, 0])
        for row in read_manifest_text(text)
    ]
    assert rows == [("007", "2030", 10), ("직원-é", "", 20)]


def test_an_invalid_row_fails_independently_and_has_its_line_number(read_manifest_text):
    rows = read_manifest_text(
        'Staff\nperson,color\n"two\nlines",gone.png\n\nb,\nc,d,photos/a.png\ne,photos/a.png\n'
    )
    assert [row.line_number for row in rows] == [3, 6, 7, 8]
    for row, expected_message in zip(
        rows, ["gone.png: no such file", "line 6.*empty", "line 7: more cells"], strict=False
    ):
        with pytest.raises(KioskError, match=expected_message):
            row.load_frame()
    assert rows[3].load_frame().color.shape == (4, 4, 3)


@pytest.mark.parametrize(
    ("text", "encoding", "expected_message"),
    [
        ("", "utf-8", "no header"),
        ("person,color\n", "utf-8", "lists no photos"),
        ("name,color\na,b\n", "utf-8", "no 'person' column"),
        ("person,color,Person\na,b,c\n", "utf-8", "two 'person' columns"),
        ('person,color\na,b\n"c,d\ne,f\n', "utf-8", "line 3: not valid CSV"),
        ("person,color\né,b\n", "cp1252", "save it as UTF-8"),
        ("person,color\né,b\n", "utf-16", "save it as UTF-8"),
    ],
)
def test_an_invalid_manifest_is_rejected_with_the_cause(read_manifest_text, text, encoding, expected_message):
    with pytest.raises(KioskError, match=rf"staff\.csv.*{expected_message}"):
        read_manifest_text(text, encoding, require_person=True)


def test_depth_comes_with_the_intrinsics_beside_the_manifest(tmp_path, read_manifest_text):
    write_folder(tmp_path, frames := make_noise_frames(1))
    (row,) = read_manifest_text("color,depth\nrgb/000000.png,depth/000000.png\n")
    assert row.person == ""
    assert get_frame_contents([row.load_frame()]) == get_frame_contents(frames)


def test_a_directory_per_person_is_read_as_a_manifest(tmp_path):
    for name in ("staff-01/2.JPG", "staff-01/1.png", "staff-01/._1.png", "loose.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / name)
    shutil.copy(tmp_path / "loose.png", tmp_path / "staff-01" / "Thumbs.db")
    (tmp_path / "staff-02").mkdir()
    loose, first, second, empty = read_manifest(tmp_path)
    assert [(row.person, row.fields["color"]) for row in (first, second)] == [
        ("staff-01", "staff-01/1.png"),
        ("staff-01", "staff-01/2.JPG"),
    ]
    assert np.array_equal(first.load_frame().color, second.load_frame().color)
    for row, expected_message in ((loose, "not inside a directory"), (empty, "contains no photo")):
        with pytest.raises(KioskError, match=expected_message):
            row.load_frame()


@given(st.text('ab,;\t"\n\r\\/.\0 é', max_size=40) | st.just("a," + "b" * 5000))
def test_arbitrary_text_raises_only_kiosk_errors(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("any") / "staff.csv"
    path.write_text(f"person,color\n{text}")

    with suppress(KioskError):
        for row in read_manifest(path):
            with pytest.raises(KioskError):  # No such photo exists.
                row.load_frame()
