"""Ctrl-C at the worst moments, which a signal sent from outside meets once in hundreds of runs."""

import signal
import sys
import threading
import time
import types
from multiprocessing.connection import Connection

import pytest

from bert_tf.interrupts import handled_by, uninterrupted
from data_prep.corpus import local_runner
from tests.conftest import ROOT
from tests.data_prep.corpus.test_prepare import started

SCRIPT = f"""
import multiprocessing, os, signal, sys, threading, time
sys.path.insert(0, {str(ROOT)!r})
from data_prep.corpus import beam_runner, local_runner

class Job:
    folder = "out"
    def __init__(self):
        self.vocabulary = "a" * 2**22  # more than a pipe holds
    def run_shard(self, number):
        pass

def interrupt_there(frame, event, _):
    is_exposed = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_exposed and isinstance(frame.f_locals.get("self"), threading.Condition):
        print("Ctrl-C could break a lock in", frame.f_code.co_name, file=sys.stderr)
    if frame.f_code.co_name == sys.argv[1]:
        sys.settrace(None)
        os.killpg(0, signal.SIGINT)

if __name__ == "__main__":
    try:
        sys.settrace(interrupt_there)
        job = Job(), [0, 1, 2]
        list(local_runner.run(*job, 2) if sys.argv[2] == "local" else beam_runner.run(*job, []))
    except KeyboardInterrupt:
        sys.settrace(None)
        sys.exit(f"interrupted, with {{len(multiprocessing.active_children())}} workers left")
elif sys.argv[1] == "a worker's imports":
    if multiprocessing.current_process().name.endswith("-1"):
        os.killpg(0, signal.SIGINT)
    time.sleep(90)  # or the other worker might do all the shards first
"""


@pytest.mark.skipif(sys.platform == "win32", reason="has no process groups")
@pytest.mark.parametrize(
    ("moment", "runner"),
    [("submit", "local"), ("shutdown", "local"), ("a worker's imports", "local"), ("a worker's imports", "beam")],
)
def test_ctrl_c_stops_the_workers_quietly(tmp_path, moment, runner):
    """The first two moments are functions of the pool."""
    (tmp_path / "run.py").write_text(SCRIPT)
    with started([sys.executable, tmp_path / "run.py", moment, runner]) as run:
        assert run.communicate(timeout=60)[1] == "interrupted, with 0 workers left\n"


def test_no_thread_of_the_pool_outlives_a_run(monkeypatch):
    """One that Python's exit stops while it frees a semaphore leaves a warning of a leak."""

    def late_close(connection, close=Connection.close):
        time.sleep(0.05 * (threading.current_thread().name == "QueueFeederThread"))
        close(connection)

    monkeypatch.setattr(Connection, "close", late_close)
    before = set(threading.enumerate())
    assert list(local_runner.run(types.SimpleNamespace(folder="out", run_shard=abs), [0, 1], 2)) == [1, 2]
    assert set(threading.enumerate()) <= before


def test_a_signal_that_was_put_off_outlives_a_failure():
    received = []
    with handled_by(lambda number, _: received.append(number)), pytest.raises(OSError), uninterrupted():
        signal.raise_signal(signal.SIGTERM)
        assert not received
        raise OSError
    assert received == [signal.SIGTERM]
