"""The entry point of Bazel's test targets: runs pytest on the files in its arguments."""

import os
import sys

import pytest

if __name__ == "__main__":
    os.environ.pop("PYTHONSAFEPATH", None)  # Bazel sets it, and it changes what the Pythons that tests start can import
    scratch, report = os.path.join(os.environ["TEST_TMPDIR"], "pytest"), os.environ["XML_OUTPUT_FILE"]
    options = ["-p", "no:cacheprovider", f"--basetemp={scratch}", f"--junitxml={report}"]
    sys.exit(pytest.main([*options, "-m", "", *sys.argv[1:]]))  # no marker, so the slow tests run too
