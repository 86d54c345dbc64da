"""What a record file holds and how it was made. The manifest is written last, so it also marks the file complete."""

import dataclasses
import itertools
import os
from typing import Any, get_origin

from bert_tf import InputError, files
from bert_tf.checkpoints import tokenizer_files
from bert_tf.checkpoints.families import registry
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.text.vocabulary import fingerprint

FORMAT_VERSION = 1
MANIFEST_SUFFIX = ".manifest.json"
TOKENIZER_SUFFIXES = tuple(f".{name}" for name in tokenizer_files.NAMES)
FRAME_BYTES = 16  # around each TFRecord: a length of 8 bytes, and a checksum of 4 after both it and the message
BLOCK_RECORDS = 4096  # a few megabytes, which an object store reads well

Blocks = list[list[int]]  # of one file: each block's first byte, and its number of records


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    max_seq_length: int
    max_predictions_per_seq: int
    do_lower_case: bool
    next_sentence: bool
    vocab_size: int
    vocab_sha256: str
    vocab_file: str  # the name of the tokenizer's first file, in the manifest's folder
    tokenizer_files: list[str]  # their suffixes, since an earlier run's files may be there too; optional
    num_records: int  # in this file
    num_bytes: int
    blocks: Blocks  # if absent or empty, the file is scanned
    settings: dict[str, Any]  # these and the counts describe all files of the run
    counts: dict[str, int]


def manifest_path(records_path: files.PathLike) -> str:
    return os.fspath(records_path) + MANIFEST_SUFFIX


def is_sidecar(path: files.PathLike) -> bool:
    """Returns whether this is a manifest or a tokenizer file, which a pattern such as out/* also matches."""
    return os.fspath(path).endswith((MANIFEST_SUFFIX, *TOKENIZER_SUFFIXES))


def read_manifest(records_path: files.PathLike) -> Manifest | None:
    """Returns None for records that have no manifest, such as the original's."""
    path = manifest_path(records_path)
    if not files.exists(path):
        return None
    content: dict[str, Any] = {"blocks": [], "tokenizer_files": list(TOKENIZER_SUFFIXES)} | files.read_json(path)
    files.check_version(content, FORMAT_VERSION, path)
    fields = dataclasses.fields(Manifest)
    for field in fields:
        if type(content.get(field.name)) is not (get_origin(field.type) or field.type):
            raise _invalid(path, field.name)
    manifest = Manifest(**{field.name: content[field.name] for field in fields})
    if manifest.blocks and not _blocks_fit(manifest):
        raise _invalid(path, "blocks")
    return manifest


def _blocks_fit(manifest: Manifest) -> bool:
    """Training reads only what the blocks list, so a wrong list would lose or repeat records silently."""
    if not all(isinstance(block, list) and list(map(type, block)) == [int, int] for block in manifest.blocks):
        return False
    starts, sizes = zip(*manifest.blocks, strict=True)
    ascending = all(start < stop for start, stop in itertools.pairwise([*starts, manifest.num_bytes]))
    return starts[0] == 0 and ascending and min(sizes) > 0 and sum(sizes) == manifest.num_records


def _invalid(path: str, field: str) -> InputError:
    return InputError(f"{path} has no valid {field}. Prepare the records again, or remove this manifest.")


def tokenizer_copy(tokenizer: BaseTokenizer) -> dict[str, str]:
    """Returns the tokenizer's files by suffix. A standard WordPiece tokenizer needs only its vocabulary."""
    texts = tokenizer_files.texts(tokenizer)
    is_usual = isinstance(tokenizer, WordPieceTokenizer) and tokenizer.has_usual_rules
    names = [tokenizer_files.VOCABULARY] if is_usual else dict.fromkeys([tokenizer_files.OPTIONS, *texts])
    return {f".{name}": texts[name] for name in names}


def read_manifest_tokenizer(records_path: files.PathLike, manifest: Manifest) -> BaseTokenizer | None:
    path = files.join(os.path.dirname(records_path), manifest.vocab_file)
    if not files.exists(path):
        return None
    tokenizer: BaseTokenizer | None
    if (prefix := path.removesuffix(tokenizer_files.OPTIONS)) == path:
        tokenizer = WordPieceTokenizer(path, manifest.do_lower_case)
    else:
        listed = {name: prefix + name for name in tokenizer_files.NAMES if f".{name}" in manifest.tokenizer_files}
        present = {name: file for name, file in listed.items() if files.exists(file)}
        tokenizer, _ = tokenizer_files.read(present.get, registry.tokenizer_rebuilders())
    if tokenizer and fingerprint(tokenizer.vocabulary) != manifest.vocab_sha256:
        raise InputError(
            f"{path} is not the vocabulary that {records_path} was made with. Put that one back, "
            "or prepare the records again."
        )
    return tokenizer
