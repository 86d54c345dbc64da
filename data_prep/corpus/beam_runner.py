"""Runs the shards on Apache Beam. Only their numbers pass through it: text and records stay in the scratch folder.

The pipeline is driven from a process of its own. Beam's local runner cannot be cancelled, and waits for ever on a
worker that has died, but a process group can be killed.
"""

import argparse
import contextlib
import importlib.util
import logging
import multiprocessing
import os
import shlex
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from bert_tf import InputError, files, log
from bert_tf.interrupts import uninterrupted
from data_prep.corpus.job import ShardJob
from data_prep.corpus.local_runner import children_ignore_ctrl_c, exit_with_parent
from data_prep.corpus.scratch import NOTE_SUFFIX, WorkerFailed

# Beam's default, DirectRunner, would download a program.
_LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def parse_options(beam_options: str, num_workers: int, output: str) -> list[str]:
    try:
        options = shlex.split(beam_options)
    except ValueError as error:
        raise InputError(f"--beam_options: {error}. Quote its words as a shell would.") from error
    if options and not options[0].startswith("--"):
        raise InputError("--beam_options takes Beam's own flags, as in --beam_options='--runner=FlinkRunner'.")
    if output.startswith("ram://"):
        raise InputError(f"Beam's workers cannot reach {output}, which is in this process. Write to a shared folder.")
    if not importlib.util.find_spec("apache_beam"):
        raise InputError("--runner=beam needs Apache Beam. Run: pip install 'apache-beam>=2.70'")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--runner", nargs="?")
    if not (runner := parser.parse_known_args(options)[0].runner):
        local = ["--direct_running_mode=multi_processing", f"--direct_num_workers={num_workers}"]
        return [f"--runner={_LOCAL_RUNNER}", *local, *options]
    if "dataflow" in runner.lower():
        _check_dataflow(output)
    if not files.is_remote(output):
        log.info(f"Beam's workers must see the folder of {os.path.abspath(output)} under that same path.")
    return options


def _check_dataflow(output: str) -> None:
    """Fails early, since Beam would notice only after the corpus has been read."""
    try:
        with _beam_quiet():
            importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError as error:
        raise InputError(
            f"Dataflow needs Beam's Google Cloud packages ({error}). Run: pip install 'apache-beam[gcp]>=2.70'"
        ) from error
    if not files.is_remote(output):
        raise InputError(f"Dataflow's workers cannot reach {output}. Give a gs:// path as --output_file.")


@contextlib.contextmanager
def _beam_quiet() -> Iterator[None]:
    """Hides Beam's warnings at import about missing optional parts, such as BigQuery."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def run(job: ShardJob, numbers: list[int], options: list[str]) -> Generator[int, None, None]:
    def finished() -> int:
        return sum(name.endswith(NOTE_SUFFIX) for name in files.list_folder(job.folder))

    context, before = multiprocessing.get_context("spawn"), finished()
    outcome, drivers_end = context.Pipe()
    driver = context.Process(target=_drive, args=(options, drivers_end))
    try:
        with uninterrupted(), children_ignore_ctrl_c():
            driver.start()
        drivers_end.close()
        outcome.send((job, numbers))  # as arguments, these would make `start` wait for the driver's imports
        while not outcome.poll(30 if files.is_remote(job.folder) else 1):
            yield finished() - before
        failure = outcome.recv()
    except (EOFError, ConnectionError):
        failure = "its process died"
    finally:
        if driver.pid:  # it has started
            driver.kill()
            if os.name == "posix":
                with contextlib.suppress(OSError):
                    os.killpg(driver.pid, signal.SIGKILL)
            driver.join()
    if failure:
        raise WorkerFailed(f"Beam failed: {failure.rstrip('.')}. Check --beam_options, free space and memory.")


def _drive(options: list[str], outcome: Connection) -> None:
    """Receives the job, sends the cause of a failure, or "" for success, and then waits to be killed."""

    def report(error: BaseException | None) -> None:
        lines = str(error).strip().splitlines()  # a worker's error arrives as its whole traceback
        outcome.send(lines[-1] if lines else repr(error))

    if os.name == "posix":
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # Beam stops its job servers with SIGINT
    orphan_guard = threading.Thread(target=exit_with_parent)
    orphan_guard.start()
    # Workers on this machine must find this package, even in a checkout that is not installed.
    roots = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, roots))
    try:
        job, numbers = outcome.recv()
        with _beam_quiet():
            import apache_beam as beam
            from apache_beam.options.pipeline_options import PipelineOptions

        parsed = PipelineOptions(options)
        if options[0] == f"--runner={_LOCAL_RUNNER}":
            known = parsed.get_all_options()  # Beam would ignore the others
            if unknown := [name for name in parsed.get_all_options(retain_unknown_options=True) if name not in known]:
                raise InputError(f"it has no option --{unknown[0]}")
            threading.excepthook = lambda failure: report(failure.exc_value)  # the only sign of a dead worker
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Beam logs each traceback several times
        with beam.Pipeline(options=parsed) as pipeline:
            # Without the reshuffle, a runner may fuse the steps and give every shard to one worker.
            shards = pipeline | beam.Create(numbers, reshuffle=False) | beam.Reshuffle()
            _ = shards | "Make records" >> beam.Map(lambda number: job.run_shard(number))
        outcome.send("")
    except SystemExit:  # from argparse, which has named the option
        outcome.send("it does not take these options")
    except Exception as error:  # each runner fails in its own way
        report(error)
    orphan_guard.join()
