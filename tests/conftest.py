"""Fixtures that every test file may use."""

import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import junkdrawer

from run_scripts.runtime import _keep_freed_memory

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # toy tensors gain nothing from threads, which only spin
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the same for NumPy, SciPy and PyTorch
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ["JAX_PLATFORMS"] = "cpu"  # so that nothing looks for a TPU
os.environ["KERAS_BACKEND"] = BACKEND = os.environ.get("BERT_TF_TEST_BACKEND", "tensorflow")
collect_ignore = [] if BACKEND == "jax" else ["on_jax"]  # a process has one backend; `make test-jax` runs these
gc.set_threshold(50_000)  # tracing makes objects by the million, and each full search for garbage takes a second
_keep_freed_memory()  # as a command does when it is the first to import TensorFlow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis would time garbage collections by a callback, for deadlines. A test's Ctrl-C that lands in it is swallowed.
junkdrawer._gc_initialized = True

ROOT = Path(__file__).resolve().parents[1]
PEER_PYTHON = Path(os.environ.get("BERT_TF_PEER_PYTHON", ROOT / ".venv-peers/bin/python"))
FIXTURES = ROOT / "tests/fixtures"
GOLDEN = FIXTURES / "golden"  # what google-research/bert computed


def pytest_collection_finish():
    """Several CPU devices for the distributed tests, which can be had only before the backend's first operation."""
    gc.freeze()  # so that garbage collection skips all that has been imported
    if BACKEND == "jax":
        importlib.import_module("jax").config.update("jax_num_cpu_devices", 8)
    elif tf := sys.modules.get("tensorflow"):
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def unavailable(reason):
    """Skips a test that needs something optional, except in CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which docs/measurements/data.md lays out."""
    folder = Path(os.environ.get("BERT_TF_SHARED", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        unavailable(f"no reference data in {folder}; set BERT_TF_SHARED")
    return folder


@pytest.fixture(scope="session")
def unpublished(shared):
    """What the original made of Wikipedia text, which is not ours to hand on."""
    if not (shared / "golden").is_dir():
        unavailable(f"{shared} has no golden/")
    return shared / "golden"


@pytest.fixture(scope="session")
def vocab_files():
    """The paths of BERT's released vocabularies, once they have downloaded."""
    from bert_tf.checkpoints.hub import locator

    try:
        return {name: locator(f"google-bert/bert-base-{name}")("vocab.txt") for name in ("uncased", "cased", "chinese")}
    except ValueError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def tiny():
    """The hub name of BERT-Tiny, once it has downloaded."""
    from bert_tf.checkpoints.resolving import resolve

    name = "google/bert_uncased_L-2_H-128_A-2"
    try:
        resolve(name).read_weights()
    except ValueError as error:
        unavailable(str(error))
    return name


@pytest.fixture(scope="session")
def oracle(tmp_path_factory):
    """Calls a function of oracle.py in the peers' environment. One process serves every test."""
    if not PEER_PYTHON.exists():
        unavailable("transformers' environment is missing; run `make peers`")
    script = Path(__file__).with_name("oracle.py")
    with subprocess.Popen(
        [PEER_PYTHON, "-I", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def call(function, /, **arguments):
            plain = json.dumps(
                [function, arguments], default=lambda v: v.tolist() if isinstance(v, np.ndarray) else str(v)
            )
            print(plain, file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply["result"]

        yield call


@pytest.fixture(scope="module")  # while Playwright runs, its event loop keeps `asyncio.run` from working
def browser():
    """The machine's Chromium, without a window."""
    if not (path := shutil.which(os.environ.get("BERT_TF_CHROMIUM", "chromium"))):
        unavailable("there is no Chromium; install it, or set BERT_TF_CHROMIUM to its path")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def tab(browser):
    """A page in the browser. An uncaught error in its scripts fails the test."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def saved(tmp_path):
    """Writes a file, from its text or from the rows of JSON Lines, and returns its path."""

    def write(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def said(caplog):
    """Returns all that has been logged."""
    caplog.set_level("INFO", "bert_tf")
    return lambda: caplog.text


@pytest.fixture
def cli(capsys):
    """Runs `bert-tf NAME --flag=value ...` in this process, checks its exit status, and returns what it printed."""
    from run_scripts.cli import main

    def run(name, *words, status=0, **flags):
        capsys.readouterr()
        code = main([name, *words, *(f"--{flag}={value}" for flag, value in flags.items())])
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run
