"""Shuffles more records than fit in memory, since a trainer's shuffle buffer sees only a small stretch of a file.

Each shard's records are spilled to a file, in blocks. The blocks of all shards are read back in random order,
and their records are shuffled again, a pool of blocks at a time. Beyond a few gigabytes, that is done for one random
group of shards after another, so that only a group need be on the local disk.
"""

import contextlib
import itertools
import random
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from bert_tf import files
from data_prep.corpus.tfrecord import split_records

BLOCK_RECORDS = 32  # some tens of kilobytes, so that a disk is not all seeks
POOL_BLOCKS = 128
GROUP_BYTES = 4 << 30


def spill(records: Iterable[bytes], path: str) -> np.ndarray:
    """Writes records, and returns the offsets between their blocks, both ends included."""
    offsets, remaining = [0], iter(records)
    with files.writing(path) as stream:
        while block := b"".join(itertools.islice(remaining, BLOCK_RECORDS)):
            offsets.append(offsets[-1] + stream.write(block))
    return np.array(offsets)


def read_shuffled(spills: dict[str, np.ndarray], seed: int) -> Generator[bytes, None, None]:
    """Yields every record once. `spills` maps each file to its block offsets."""
    paths, rng = list(spills), random.Random(f"{seed} shuffle")
    groups = min(len(paths), -(-sum(int(offsets[-1]) for offsets in spills.values()) // GROUP_BYTES))
    if groups > 1:
        rng.shuffle(paths)
    for group in (paths[first::groups] for first in range(groups)):
        with contextlib.ExitStack() as copies:  # an object store serves many small reads slowly
            local = {copies.enter_context(files.local_copy(path)): spills[path] for path in group}
            yield from _read_group(local, rng)


def _read_group(spills: dict[str, np.ndarray], rng: random.Random) -> Iterator[bytes]:
    paths = list(spills)
    first_blocks = np.cumsum([0, *(len(offsets) - 1 for offsets in spills.values())])
    order = np.random.default_rng(rng.getrandbits(128)).permutation(first_blocks[-1])
    for start in range(0, len(order), POOL_BLOCKS):
        blocks = order[start : start + POOL_BLOCKS]
        owners = first_blocks.searchsorted(blocks, side="right") - 1
        pool: list[bytes] = []
        for owner, block in zip(owners, blocks - first_blocks[owners], strict=True):
            pool += split_records(files.read_range(paths[owner], *spills[paths[owner]][block : block + 2]))
        rng.shuffle(pool)
        yield from pool
