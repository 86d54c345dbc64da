"""Pretraining TFRecords, ours or the original's, as a source of batches."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import InputError, files, log
from bert_tf.data.batching.masking import Noise, unmasked
from bert_tf.data.batching.sources import ALL, BatchSource, explained_errors
from bert_tf.data.records import record_blocks
from bert_tf.data.records.manifest import FRAME_BYTES, Blocks, is_sidecar, read_manifest, read_manifest_tokenizer
from bert_tf.data.records.settings import RecordSettings
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Tensors
from bert_tf.progress import Progress
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.vocabulary import fingerprint

_SIZE_SAMPLE = 2000  # records
_PARSING_FAULTS = "ParseExample|beyond the limit of"  # as `_parse` fails
_PER_TOKEN = ("input_ids", "input_mask", "segment_ids")
_PER_MASK = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")


@dataclasses.dataclass(frozen=True)
class Layout:
    """What all the records of a run must have in common."""

    max_seq_length: int
    max_predictions_per_seq: int
    next_sentence: bool


class Records(BatchSource):
    def __init__(self, patterns: str, flag: str, limit: int | None = None, left_out: Collection[str] = ()) -> None:
        """`limit` cuts `once` short. The files in `left_out` are not read, though the patterns match them."""
        paths = [path for path in files.expand(patterns, flag) if not is_sidecar(path) and path not in left_out]
        manifests = {path: read_manifest(path) for path in paths}
        for path, manifest in manifests.items():
            if manifest and manifest.num_bytes != files.size(path):
                raise InputError(
                    f"{path} has {files.size(path):,} bytes, but its manifest says {manifest.num_bytes:,}. "
                    "Copy or prepare it again."
                )
        self._paths = [path for path in paths if files.size(path)]
        if not self._paths:
            raise InputError(f"{flag}: {patterns} holds no records. Make some with `bert-tf prepare`.")
        if empty := sorted(path for path in {*paths} - {*self._paths} if not manifests[path]):
            log.warning(f"{empty[0]} is empty ({len(empty):,} such files). If it was cut short, copy it again.")
        self._manifests = {path: manifest for path, manifest in manifests.items() if manifest}
        self._limit = limit
        self._repeats = 1
        self.screen: Callable[[tf.Tensor], tf.Tensor] = tf.identity  # may replace records that are drawn for training
        self.remask: Callable[[Tensors, Noise], Tensors] | None = None  # replaces the records' own masks
        self._blocks = {path: manifest.blocks for path, manifest in self._manifests.items() if manifest.blocks}
        self._limits: dict[str, int] = {}
        counts = [manifest.num_records for manifest in self._manifests.values()]
        self.size = self._limited(sum(counts)) if len(counts) == len(paths) else None

        self.layout = self._layout_of(self._paths[0])
        for path in self._paths[1:]:
            self.check(f"{path} has", **dataclasses.asdict(self._layout_of(path)))

    def _limited(self, count: int) -> int:
        return min(count, self._limit or count)

    def repeat(self, times: int) -> None:
        """Has `once` give each record this many times, each with other masks from `remask`."""
        self._repeats, self.size = times, self.size and times * self.size

    def _layout_of(self, path: str) -> Layout:
        if manifest := self._manifests.get(path):
            return Layout(manifest.max_seq_length, manifest.max_predictions_per_seq, manifest.next_sentence)
        first = _first_record(path)
        return Layout(len(first["input_ids"]), len(first["masked_lm_ids"]), next_sentence=any(first["segment_ids"]))

    def check(self, who: str, **expected: int | None) -> None:
        for name, value in expected.items():
            if value not in (None, getattr(self.layout, name)):
                raise InputError(
                    f"{self._paths[0]} was made with {name}={getattr(self.layout, name)}, but {who} {name}={value}. "
                    "Make them agree. Flags for these may be left out: the records say what they hold."
                )

    def shared_files(self, other: "Records") -> list[str]:
        """Those of its own that the other has too, under any name."""
        sizes = set(map(files.size, other._paths))
        alike = [path for path in self._paths if files.size(path) in sizes]
        marks = set(map(_mark, other._paths)) if alike else set()
        return [path for path in alike if _mark(path) in marks]

    def lies_within(self, paths: Collection[str]) -> bool:
        return all(path in paths for path in self._paths)

    def recorded(self, setting: str) -> set[Any]:
        """The values that one of `prepare`'s settings had. A file that does not tell counts as having the default."""
        told = (self._manifests[path].settings if path in self._manifests else {} for path in self._paths)
        return {settings.get(setting, getattr(RecordSettings, setting)) for settings in told}

    def recorded_text_rules(self) -> tuple[BaseTokenizer | None, bool | None]:
        """The tokenizer and `do_lower_case`, as far as the first manifest tells."""
        if not self._manifests:
            return None, None
        path, manifest = next(iter(self._manifests.items()))
        return read_manifest_tokenizer(path, manifest), manifest.do_lower_case

    def fit(self, config: BertConfig, tokenizer: BaseTokenizer | None) -> None:
        """Refuses records that were not made for this model: now where a manifest tells, or else as they are read."""
        own = fingerprint(tokenizer.vocabulary) if tokenizer else None
        for path, manifest in self._manifests.items():
            if manifest.vocab_size > config.vocab_size:
                raise InputError(
                    f"{path} was made with a vocabulary of {manifest.vocab_size} entries, but the config's vocab_size "
                    f"is {config.vocab_size}. Use the vocabulary and config that belong together."
                )
            own = own or manifest.vocab_sha256
            if manifest.vocab_sha256 != own or (tokenizer and manifest.do_lower_case != tokenizer.do_lower_case):
                raise InputError(
                    f"{path} was made with another vocabulary or casing than the model and the other records have. "
                    "Prepare it again, with the model as --model."
                )
        if tokenizer and _first_record(self._paths[0])["input_ids"][0] != tokenizer.cls_id:
            raise InputError(f"{self._paths[0]} was made with another vocabulary: [CLS] has another id there.")
        self._limits = {
            "input_ids": config.vocab_size,
            "masked_lm_ids": config.vocab_size,
            "segment_ids": config.type_vocab_size,
            "masked_lm_positions": self.layout.max_seq_length,
        }

    def fingerprint(self) -> str:
        """Of each file's size and start, since reading a whole corpus would take too long."""
        digest = hashlib.sha256()
        for path in self._paths:
            digest.update(_mark(path))
        return digest.hexdigest()[:16]

    def index(self, known: dict[str, Blocks] | None = None) -> dict[str, Blocks]:
        """The blocks of the files whose manifests do not list them, by each file's number."""
        listed = {path for path, manifest in self._manifests.items() if manifest.blocks}
        unlisted = {str(number): path for number, path in enumerate(self._paths) if path not in listed}
        progress = Progress("indexing the records", len(unlisted))
        for done, (number, path) in enumerate(unlisted.items(), 1):
            self._blocks[path] = self._blocks.get(path) or (known or {}).get(number) or record_blocks.scan(path)
            progress.update(done)
        return {number: self._blocks[path] for number, path in unlisted.items()}

    def shuffled(self, batch_size: int, static: bool, seed: int, first_step: int, part: slice = ALL) -> tf.data.Dataset:
        self.index()
        blocks = {path: self._blocks[path] for path in self._paths}
        batches = record_blocks.shuffled(blocks, seed, first_step * batch_size).batch(batch_size, drop_remainder=True)

        def batch_at(step: tf.Tensor, records: tf.Tensor) -> Tensors:
            noise = _noise(tf.stack([tf.cast(seed, tf.int64), step]), batch_size, part)
            return self._batch(tf.range(batch_size)[part], self.screen(records)[part], noise)

        return batches.enumerate(first_step).map(batch_at)

    def _batch(self, numbers: tf.Tensor, records: tf.Tensor, noise: Noise) -> Tensors:
        batch = self._parse(numbers, records)
        return self.remask(batch, noise) if self.remask else batch

    def once(self, batch_size: int, static: bool) -> tf.data.Dataset:
        batches = record_blocks.in_order(self._paths).take(self._limit or -1).repeat(self._repeats).enumerate()
        return batches.batch(batch_size).map(
            lambda numbers, own: self._batch(numbers, own, _noise(tf.stack([numbers[0]] * 2), tf.size(own)))
        )

    def first(self, count: int) -> tf.Tensor:
        """Serialized."""
        with explained_errors(self):
            return next(iter(record_blocks.in_order(self._paths).batch(count)))

    def first_texts(self, count: int) -> np.ndarray:
        records = self.first(count)
        with explained_errors(self):
            return self.texts(records).numpy()

    def estimated_count(self) -> int:
        """From the manifests or, without them, from the files' sizes and the first records'."""
        if self.size is not None:
            return self.size
        bytes_a_record = FRAME_BYTES + tf.strings.length(self.first(_SIZE_SAMPLE)).numpy().mean()
        return self._repeats * self._limited(round(sum(map(files.size, self._paths)) / bytes_a_record))

    def texts(self, records: tf.Tensor) -> tf.Tensor:
        """[B, L]: the ids with no masks, and -1 for padding."""
        batch = unmasked(self._parse(tf.range(tf.size(records)), records))
        return tf.where(batch["input_mask"] > 0, batch["input_ids"], -1)

    def find_fault(self, failure: tf.errors.OpError) -> str | None:
        if not isinstance(failure, tf.errors.DataLossError) and not re.search(_PARSING_FAULTS, failure.message):
            return None  # and a corpus takes hours to read
        progress = Progress("looking for the faulty record file", len(self._paths))
        for number, path in enumerate(self._paths):
            progress.update(number)
            try:
                record_blocks.in_order(path).enumerate().batch(1024).map(self._parse).reduce(0, lambda *_: 0)
            except tf.errors.DataLossError:
                return f"{path} is damaged or cut short. Copy or prepare it again."
            except tf.errors.InvalidArgumentError as error:
                if found := re.search(r"\w+ beyond the limit of \d+", error.message):
                    return f"{path} holds {found[0]}. Use the config and vocabulary that the records were made for."
                return f"{path} holds records of different lengths or kinds. Prepare it again, in one run."
        return None

    def _parse(self, numbers: tf.Tensor, records: tf.Tensor) -> Tensors:
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_PER_TOKEN, (self.layout.max_seq_length,))
        shapes |= dict.fromkeys(_PER_MASK, (1, self.layout.max_predictions_per_seq)) | {"next_sentence_labels": (1,)}
        types = {name: tf.float32 if name == "masked_lm_weights" else tf.int64 for name in shapes}
        batch = tf.io.parse_example(
            records, {name: tf.io.FixedLenFeature(shapes[name], types[name]) for name in shapes}
        )
        # On a GPU or TPU, a lookup out of range gives a wrong vector, not an error.
        checks = [
            tf.Assert(
                tf.reduce_all((batch[name] >= 0) & (batch[name] < limit)), [f"{name} beyond the limit of {limit}"]
            )
            for name, limit in self._limits.items()
        ]
        with tf.control_dependencies(checks):
            batch = {name: tf.cast(v, tf.int32) if v.dtype == tf.int64 else v for name, v in batch.items()}
        ids = tf.cast(numbers % (2**31 - 1) + 1, tf.int32)[:, tf.newaxis]
        return batch | {"example_ids": ids, "starts": tf.zeros_like(ids)}


def _mark(path: str) -> bytes:
    """A file's size and start."""
    with files.open_bytes(path) as stream:
        return str(files.size(path)).encode() + stream.read(1 << 16)


def _noise(seed: tf.Tensor, rows: tf.Tensor | int, part: slice = ALL) -> Noise:
    """Drawn for the whole batch, so that any number of workers agree."""

    def noise(draw: int, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform((rows, count), tf.random.fold_in(seed, tf.constant(draw, tf.int64)))[part]

    return noise


def _first_record(path: str) -> dict[str, list]:
    advice = "It should hold uncompressed pretraining TFRecords; `bert-tf prepare` makes them from text."
    try:
        record = next(iter(record_blocks.in_order(path))).numpy()
        features = tf.train.Example.FromString(record).features.feature
    except Exception as error:  # TensorFlow's or protobuf's
        raise InputError(f"{path} is not a record file. {advice}") from error
    if missing := [name for name in (*_PER_TOKEN, *_PER_MASK, "next_sentence_labels") if name not in features]:
        raise InputError(f"The records in {path} have no {missing[0]}. {advice}")
    return {name: list(feature.int64_list.value) for name, feature in features.items()}
