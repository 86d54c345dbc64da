"""Turns one shard's text into records. It is a pure function, so any runner can call it anywhere."""

import random
from collections import Counter
from collections.abc import Iterator

import numpy as np

from bert_tf.data.records.settings import RecordSettings
from bert_tf.tasks.pretraining.recipes import RECIPES
from bert_tf.text.base import BaseTokenizer
from data_prep.corpus import segments, tfrecord, words
from data_prep.corpus.instances import InstanceBuilder
from data_prep.corpus.shards import Shard

_BATCH_POSITIONS = 1 << 17  # bounds the memory, and keeps the arrays in the cache


def make_records(
    shard: Shard, tokenizer: BaseTokenizer, settings: RecordSettings
) -> Iterator[tuple[list[bytes], Counter[str]]]:
    """Yields batches of records, with counts that add up to the shard's. Each pass over the text is shuffled."""
    shard_ids, texts = segments.tokenize(shard.chunks, tokenizer)
    borrowed_ids, borrowed = segments.tokenize(shard.borrowed, tokenizer, start=len(shard_ids))
    ids = np.concatenate([shard_ids, borrowed_ids])
    continues_word = _continues_word(ids, shard, tokenizer, settings)

    room = settings.max_seq_length - (3 if settings.next_sentence else 2)  # less [CLS] and each [SEP]
    lengths = np.diff([0, *(stop for text in texts for stop in text.bounds[1:])])  # of the sentences
    text_counts = Counter(
        sentences=len(lengths),
        tokens=len(shard_ids),
        unknown_tokens=int((shard_ids == tokenizer.unk_id).sum()),
        overlong_tokens=int((lengths - room).clip(0).sum()),
    )
    yield [], text_counts

    if RECIPES[settings.recipe].joins_documents:
        texts = [segments.TokenizedChunk(0, [0, len(shard_ids)])]
    builder, batch_size = InstanceBuilder(tokenizer, settings), max(1, _BATCH_POSITIONS // settings.max_seq_length)
    for dupe in range(settings.dupe_factor):
        # Python's generator is the faster for single draws, and NumPy's for arrays.
        rng = random.Random(f"{settings.random_seed} {shard.number} {dupe}")
        array_rng = np.random.default_rng(rng.getrandbits(128))
        if settings.pairs == "order":
            spans = list(segments.ordered_pairs(texts, room, settings.short_seq_prob, rng))
        elif settings.next_sentence:
            spans = list(segments.segment_pairs(texts, borrowed, room, settings.short_seq_prob, rng))
        else:
            spans = list(segments.single_segments(texts, room, settings.short_seq_prob, rng))
        rng.shuffle(spans)
        for start in range(0, len(spans), batch_size):
            features = builder.build(ids, continues_word, spans[start : start + batch_size], array_rng)
            counts = Counter(
                records=len(features["input_ids"]),
                random_next=int(features["next_sentence_labels"].sum()),
                record_tokens=int(features["input_mask"].sum()),
                predictions=int(features["masked_lm_weights"].sum()),
            )
            yield tfrecord.encode_records(features), counts


def _continues_word(ids: np.ndarray, shard: Shard, tokenizer: BaseTokenizer, settings: RecordSettings) -> np.ndarray:
    """Returns, for each id, whether it is masked together with the one before it."""
    if not settings.do_whole_word_mask:
        return np.zeros(len(ids), bool)
    continues = ~tokenizer.starts_word[ids]
    if segmenter := settings.segmenter:
        texts = (segments.as_running_text(chunk.sentences) for chunk in shard.chunks + shard.borrowed)
        continues |= np.concatenate([words.continues_chinese_word(text, tokenizer, segmenter) for text in texts])
    return continues
