"""Detects a corpus that does not suit sentence pairs."""

from collections import Counter

from bert_tf.data.records.settings import RecordSettings
from bert_tf.text.base import BaseTokenizer
from data_prep.corpus.record_builder import make_records
from data_prep.corpus.shards import ShardStore

ONE_DOCUMENT = "The corpus holds one document, and next-sentence prediction draws its random sentences from another."
_MOST_RANDOM, _MOST_OVERLONG = 0.75, 0.1  # fractions of the pairs and of the tokens
_FEWEST_RECORDS, _TRIAL_RECORDS = 20, 2000  # fewer than the first may be one-sided by chance


def in_counts(counts: Counter[str], settings: RecordSettings) -> list[str]:
    faults, records = [], counts["records"]
    is_one_sided = records >= _FEWEST_RECORDS and counts["random_next"] > _MOST_RANDOM * records
    if is_one_sided and settings.pairs == "next":
        faults.append(
            f"The next-sentence labels are one-sided ({counts['random_next'] / records:.0%} random), since a true "
            "pair needs two sentences of one document in one record."
        )
    if counts["overlong_tokens"] > _MOST_OVERLONG * counts["tokens"]:
        share = counts["overlong_tokens"] / counts["tokens"]
        faults.append(f"Pairs cut {share:.0%} of the text from sentences that are longer than a record.")
    return faults


def in_trial(shards: ShardStore, tokenizer: BaseTokenizer, settings: RecordSettings) -> list[str]:
    if shards.num_documents == 1:
        return [ONE_DOCUMENT]
    counts = Counter[str]()
    for _, batch_counts in make_records(shards.load(0), tokenizer, settings):
        counts.update(batch_counts)
        if counts["records"] >= _TRIAL_RECORDS:
            break
    return in_counts(counts, settings)
