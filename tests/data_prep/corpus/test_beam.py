"""`prepare --runner=beam`. Beam itself runs in .venv-beam, in real processes."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from bert_tf.errors import InputError
from data_prep.corpus import beam_runner
from tests.conftest import ROOT, unavailable
from tests.data_prep.corpus import test_prepare
from tests.data_prep.corpus.test_prepare import (
    counting_text,
    finished_shards,
    started,
    wait_until,
    with_small_shards,
    written,
)

prepare, small_shards = test_prepare.prepare, test_prepare.small_shards
TEXT = counting_text([500] * 20 + [10_000])  # the long document's shards borrow from others


@pytest.fixture
def on_beam():
    python = Path(os.environ.get("BERT_TF_BEAM_PYTHON", ROOT / ".venv-beam/bin/python"))
    if not python.exists():
        unavailable("Beam's environment is missing; run `make test-slow`")
    return [*with_small_shards(python), "--runner=beam", "--num_workers=2"]


def workers_of(run):
    return [child for child in psutil.Process(run.pid).children(recursive=True) if is_worker(child)]


def is_worker(process):
    try:
        command = process.cmdline()
    except psutil.Error:
        return False
    return "apache_beam.runners.worker.sdk_worker_main" in command  # a word of its own, so not the shell that starts it


@pytest.mark.slow
def test_two_workers_write_the_local_runners_bytes(prepare, small_shards, on_beam):
    flags = ["--do_whole_word_mask", "--dupe_factor=10"]
    prepare(TEXT, *flags, "--output_file=local/a,local/b")
    with started([*on_beam, *flags, "--output_file=out/a,out/b"]) as run:
        wait_until(finished_shards)
        workers = workers_of(run)
        said = run.communicate(timeout=60)[1]
    assert run.returncode == 0 and "warning" not in said.lower(), said
    assert len(workers) == 2
    assert written() == written("local")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no process groups")
def test_a_dead_worker_ends_the_run_and_the_local_runner_finishes_it(prepare, small_shards, on_beam):
    prepare(TEXT, "--dupe_factor=10", "--output_file=local/a")
    with started([*on_beam, "--dupe_factor=10"]) as run:
        wait_until(finished_shards)
        workers = workers_of(run)
        workers[0].send_signal(signal.SIGKILL)
        said = run.communicate(timeout=60)[1]
    assert run.returncode == 2 and "Beam failed" in said and "same command again" in said and "Traceback" not in said
    wait_until(lambda: not any(map(is_worker, workers)))
    assert f"Resuming: {finished_shards()} of " in prepare(TEXT, "--dupe_factor=10")
    assert written() == written("local")


@pytest.mark.slow
def test_dataflow_without_its_packages_is_refused_before_the_corpus_is_read(prepare, on_beam):
    prepare(TEXT)
    with started([*on_beam, "--beam_options=--runner=DataflowRunner", "--input_file=absent"]) as run:
        said = run.communicate(timeout=60)[1]
    assert run.returncode == 2 and "pip install 'apache-beam[gcp]" in said and said.count("\n") == 1


def test_a_clusters_options_pass_through_and_others_override_the_local_ones(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    cluster = beam_runner.parse_options("--runner FlinkRunner\n --job_name='my corpus'", 2, "out/a")
    assert cluster == ["--runner", "FlinkRunner", "--job_name=my corpus"]
    local = beam_runner.parse_options("--direct_num_workers=5", 2, "out/a")
    assert local[0].endswith(".FnApiRunner") and local[-2:] == ["--direct_num_workers=2", "--direct_num_workers=5"]


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ("--job_name='open", "a", "Quote"),
        ("FlinkRunner", "a", "Beam's own flags"),
        ("", "ram://a", "cannot reach"),
        ("", "a", "pip install"),
    ],
)
def test_what_cannot_work_is_refused_before_the_corpus_is_read(monkeypatch, options, output, message):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        beam_runner.parse_options(options, 2, output)
