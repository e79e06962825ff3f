"""The published model files, which are beside the real test data and not part of the project."""

import os
from functools import cache
from pathlib import Path

import pytest

from kiosk.models import Models

DATA_DIRECTORY = Path(
    os.environ.get("KIOSK_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")
).resolve()
MODEL_DIRECTORY = DATA_DIRECTORY.parent / "models"


def get_model_directory():
    """Return MODEL_DIRECTORY, or skip the calling test if it does not exist."""
    if not MODEL_DIRECTORY.is_dir():
        pytest.skip(f"no models at {MODEL_DIRECTORY}; set KIOSK_TEST_DATA")
    return MODEL_DIRECTORY


@cache
def load_models():
    return Models.load(get_model_directory())
