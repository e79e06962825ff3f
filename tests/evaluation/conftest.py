import csv
import json
from dataclasses import asdict

import cv2
import pytest


@pytest.fixture(autouse=True)
def isolated_directory(monkeypatch, tmp_path):
    """Run each test in `tmp_path`, where no site configuration is found."""
    monkeypatch.delenv("KIOSK_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_manifest(tmp_path):
    """A function that writes dictionaries as a CSV manifest. A `frame` value is saved as image files."""

    def write_rows(name, rows):
        rows = [dict(row) for row in rows]
        for index, row in enumerate(rows):
            if frame := row.pop("frame", None):
                row["color"], row["depth"] = f"{name}-{index}.png", ""
                cv2.imwrite(str(tmp_path / row["color"]), frame.color[..., ::-1])
                if frame.depth is not None:
                    row["depth"] = f"{name}-{index}-depth.png"
                    cv2.imwrite(str(tmp_path / row["depth"]), frame.depth)
                    (tmp_path / "intrinsics.json").write_text(json.dumps(asdict(frame.intrinsics)))
        with (tmp_path / f"{name}.csv").open("w", encoding="utf-8", newline="") as stream:
            writer = csv.DictWriter(stream, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / f"{name}.csv"

    return write_rows


@pytest.fixture
def read_dataset(data_directory, tmp_path):
    """A function that returns a data set's manifest rows for a slice of its people, with absolute paths."""
    (tmp_path / "intrinsics.json").write_bytes((data_directory / "rap3df" / "intrinsics.json").read_bytes())

    def select_rows(dataset, manifest_name, person_slice=slice(None)):
        directory = data_directory / dataset

        def read_rows(name):
            return list(csv.DictReader((directory / f"{name}.csv").read_text().splitlines()))

        people = list(dict.fromkeys(row["person"] for row in read_rows("enroll")))[person_slice]
        return [
            row | {key: directory / row[key] for key in ("color", "depth") if key in row}
            for row in read_rows(manifest_name)
            if row["person"] in people
        ]

    return select_rows
