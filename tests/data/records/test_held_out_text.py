"""What training draws from the records when some are held out."""

import numpy as np
import pytest

from bert_tf.data.records.held_out_text import HeldOutText
from bert_tf.data.records.record_reader import Records
from tests import toys

LENGTH = 24


def record(ids):
    unmasked = {"masked_lm_positions": [0], "masked_lm_ids": [0], "masked_lm_weights": [0.0]}
    unmasked["next_sentence_labels"] = [0]
    real = np.arange(LENGTH) < len(ids)
    return unmasked | {
        "input_ids": np.pad(ids, (0, LENGTH - len(ids))),
        "input_mask": real * 1,
        "segment_ids": real * 0,
    }


@pytest.mark.parametrize("batch_size", [8, 1])
def test_no_record_with_a_held_out_passage_is_trained_on_wherever_it_was_cut(tmp_path, batch_size):
    texts = list(np.random.default_rng(0).integers(5, 60, (40, LENGTH)))
    texts[1] = texts[1][:7]
    texts[10], texts[20] = np.roll(texts[0], 9), texts[1]  # the first has 15 tokens in a row of a held-out one
    texts[30] = np.r_[texts[0][:12], texts[30][12:]]  # too few to tell from a common phrase
    records = Records(toys.write_records(tmp_path / "train", map(record, texts)), "--input_file")
    held_out = HeldOutText(records, 2)
    assert held_out.overlap == pytest.approx(2 / 38)

    records.screen = held_out.replace_overlapping
    batches = list(records.shuffled(batch_size, True, seed=0, first_step=0).take(40 // batch_size))
    drawn = {tuple(np.trim_zeros(ids)) for batch in batches for ids in batch["input_ids"].numpy()}
    assert drawn == {tuple(text) for number, text in enumerate(texts) if number not in (0, 1, 10, 20)}


def test_records_without_a_manifest_are_counted_from_their_first_ones(tmp_path):
    path = toys.write_records(tmp_path / "train", toys.records(3000))
    with open(path, "r+b") as stream:  # so that reading the whole file would fail
        stream.seek(-30, 2)
        stream.write(b"\xff" * 30)
    assert Records(path, "--input_file").estimated_count() == pytest.approx(3000, rel=0.01)
