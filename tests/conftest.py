"""Fixtures that every test file may use."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]


def unavailable(reason):
    """Skips a test that needs something optional, except in CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and the original's outputs."""
    folder = Path(os.environ.get("BERT_TF_SHARED", ROOT.parent / "shared"))
    if not (folder / "golden").is_dir():
        unavailable(f"no reference data in {folder}; set BERT_TF_SHARED")
    return folder
