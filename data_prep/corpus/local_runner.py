"""Runs the shards on this machine's cores."""

import dataclasses
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import tokenizers

from bert_tf import files
from bert_tf.errors import InputError
from bert_tf.progress import Progress
from bert_tf.text.tokenizer import WordPieceTokenizer
from data_prep.corpus import shuffle
from data_prep.corpus.instances import Settings
from data_prep.corpus.records import make_records
from data_prep.corpus.shards import ShardStore

Result = tuple[np.ndarray, Counter[str]]  # a spilled shard's block offsets, and its counts


@dataclasses.dataclass(frozen=True)
class Job:
    shards: ShardStore
    tokenizer: WordPieceTokenizer
    settings: Settings
    scratch: str

    def spill_path(self, number: int) -> str:
        return files.join(self.scratch, f"{number}.records")

    def run_shard(self, number: int) -> Result:
        shard, total = self.shards.load(number, borrow=self.settings.next_sentence), Counter[str]()

        def records() -> Iterator[bytes]:
            for batch, counts in make_records(shard, self.tokenizer, self.settings):
                total.update(counts)
                yield from batch

        return shuffle.spill(records(), self.spill_path(number)), total


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(job: Job, num_workers: int) -> tuple[Iterator[bytes], Counter[str]]:
    """Works through the shards. Returns their records, shuffled and read on demand, and their counts."""
    spills, total = {}, Counter(documents=job.shards.num_documents)
    progress = Progress("Making records", len(job.shards))
    for number, (offsets, counts) in enumerate(_results(job, min(num_workers, len(job.shards)))):
        spills[job.spill_path(number)] = offsets
        total.update(counts)
        progress.update(number + 1, f"{total['records']:,} records")
    return shuffle.read_shuffled(spills, job.settings.random_seed), total


def _results(job: Job, num_workers: int) -> Iterator[Result]:
    if num_workers == 1:
        yield from map(job.run_shard, range(len(job.shards)))
        return
    # Not fork: the tokenizer's threads, and TensorFlow's if a path is remote, do not survive it.
    pool = ProcessPoolExecutor(num_workers, multiprocessing.get_context("spawn"), _start_worker, (job,))
    try:
        yield from pool.map(_run_in_worker, range(len(job.shards)))
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, most likely for lack of memory, and nothing was written. "
            f"Run again with fewer than --num_workers={num_workers}."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


_job: Job  # set in each worker, so that the vocabulary is sent to it only once


def _start_worker(job: Job) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent speaks for all
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    tokenizers.set_max_threads(1)


def _exit_with_parent() -> None:
    """A parent that is killed cannot stop its workers, which would otherwise wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(number: int) -> Result:
    return _job.run_shard(number)
