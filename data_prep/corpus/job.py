"""The job that a runner carries out: turning shards into record files, in any order and on any machine."""

import contextlib
import dataclasses
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator

import numpy as np

from bert_tf import files, log
from bert_tf.checkpoints import tokenizer_files
from bert_tf.data.records.settings import RecordSettings
from bert_tf.progress import Progress
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.vocabulary import fingerprint
from data_prep.corpus import scratch, shuffle
from data_prep.corpus.record_builder import make_records
from data_prep.corpus.shards import ShardStore
from data_prep.corpus.words import segmenter_version

# A runner calls `run_shard` with each number, and periodically yields how many it has finished.
Runner = Callable[["ShardJob", list[int]], Generator[int, None, None]]


class ShardJob:
    def __init__(self, shards: ShardStore, tokenizer: BaseTokenizer, settings: RecordSettings, folder: str) -> None:
        self._shards, self._tokenizer, self._settings = shards, tokenizer, settings
        text = [shards.hashes, fingerprint(list(tokenizer_files.texts(tokenizer).values()))]
        versions = [np.__version__, segmenter_version(settings.segmenter)]
        self.folder = scratch.stage_folder(folder, "records", [text, dataclasses.asdict(settings), versions])

    def run_shard(self, number: int) -> None:
        shard, total = self._shards.load(number, borrow=self._settings.next_sentence), Counter[str]()

        def records() -> Iterator[bytes]:
            for batch, counts in make_records(shard, self._tokenizer, self._settings):
                total.update(counts)
                yield from batch

        name = f"{number}-{uuid.uuid4().hex}.records"  # a cluster may run a slow shard twice at once
        offsets = shuffle.spill(records(), files.join(self.folder, name))
        scratch.write_note(self.folder, number, name, offsets=offsets.tolist(), counts=total)

    def run(self, runner: Runner) -> None:
        total = len(self._shards)
        left = [number for number in range(total) if not scratch.read_note(self.folder, number)]
        if before := total - len(left):
            log.info(f"Resuming: {before:,} of {total:,} shards are finished.")
        if left:
            progress = Progress("Making records", total, before)
            with contextlib.closing(runner(self, left)) as finishing:  # closing it stops its workers
                for done in finishing:
                    progress.update(before + done)

    @contextlib.contextmanager
    def results(self) -> Iterator[tuple[Iterator[bytes], Counter[str]]]:
        spills, counts = {}, Counter(documents=self._shards.num_documents)
        progress = Progress("Collecting", len(self._shards))
        for number in range(len(self._shards)):
            if not (note := scratch.read_note(self.folder, number)):
                raise scratch.WorkerFailed(f"Shard {number} is missing. Check that all workers share one folder.")
            spills[files.join(self.folder, note["name"])] = np.array(note["offsets"])
            counts.update(note["counts"])
            progress.update(number + 1)
        with contextlib.closing(shuffle.read_shuffled(spills, self._settings.random_seed)) as records:
            yield records, counts
