"""--trim_vocabulary, and a model of some of another's blocks."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf import InputError
from bert_tf.checkpoints import model_folder, shallower
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families.registry import FAMILIES
from bert_tf.checkpoints.resolving import resolve
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.checkpoints.trimming import trimmed
from bert_tf.modeling.modernbert_config import ModernBertConfig
from bert_tf.text import subwords, trimming
from bert_tf.text.tokenizer import WordPieceTokenizer
from data_prep.corpus.sample import sentences
from tests import toys

NAMES = sorted({family.class_prefix for family in FAMILIES.values()})
SAMPLE, OTHER = "the film was bad.", "good oslo 南京"


@pytest.fixture
def only_seen(monkeypatch):
    """So small a sample would leave every entry likely."""
    monkeypatch.setattr(trimming, "_LEAST_RATE", 1e9)


def written(checkpoint, folder):
    model_folder.write(str(folder), checkpoint, StandardHead("ForMaskedLM"), {})
    return folder


@pytest.mark.parametrize("family", NAMES)
def test_transformers_gives_the_sample_its_old_logits_and_other_text_smaller_pieces(
    oracle, made, family, only_seen, tmp_path
):
    whole = resolve(made(family))
    folder, old = written(trimmed(whole, [SAMPLE]), tmp_path), whole.tokenizer
    new = resolve(folder).tokenizer
    kept = [old.vocabulary.index(token) for token in new.vocabulary]
    before, after = (
        oracle("released.masked_logits", model=model, architecture=f"{family}ForMaskedLM", text=SAMPLE)
        for model in (made(family), folder)
    )
    assert [kept[index] for index in after["ids"]] == before["ids"] and after["ids"] == new.encode(SAMPLE).ids
    assert_allclose(after["logits"], np.array(before["logits"])[:, kept], atol=1e-5)
    assert new.special == old.special and len(new.ids(OTHER)) > len(old.ids(OTHER)) and new.unk_id not in new.ids(OTHER)
    assert oracle("released.encode", model=folder, texts=[OTHER])[0]["input_ids"] == new.encode(OTHER).ids


def test_entries_that_no_others_can_spell_stay_and_so_do_leading_ids(only_seen):
    filler = [f"word{number}" for number in range(70)]
    old = WordPieceTokenizer(
        ["[PAD]", "x1", "[UNK]", "[CLS]", "[SEP]", "w", *(f"##{c}" for c in "ord0123456789"), *filler, "wé"]
    )
    kept = [old.vocabulary[index] for index in trimming.entries_to_keep(old, ["word7"])]
    assert kept == [*old.vocabulary[:19], "word7", "wé"]


def test_a_word_that_opens_a_text_keeps_its_token_within_a_paragraph_too(made, only_seen):
    whole = resolve(made("Roberta"))
    assert trimmed(whole, ["film"]).tokenizer.encode("a film").tokens[-2] == "Ġfilm"


def test_unseen_entries_stay_if_they_rank_among_those_that_were_seen_once(monkeypatch):
    monkeypatch.setattr(trimming, "_BAND", 50)
    latin, greek = (
        ["".join(pair) for pair in itertools.product(own, repeat=2)] for own in ("abcdefghij", "αβγδεζηθικ")
    )
    letters = [prefix + letter for letter in "abcdefghijαβγδεζηθικ" for prefix in ("", "##")]
    old = WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", *latin, *greek, *letters])
    kept = {old.vocabulary[index] for index in trimming.entries_to_keep(old, latin[:40:2] * 2)}
    assert kept >= set(latin[:50]) and not kept & {*latin[70:], *greek}


def test_what_cannot_be_trimmed_is_refused(saved):
    with pytest.raises(InputError, match="WordLevel"):
        subwords.smallest_pieces({"type": "WordLevel", "vocab": {"a": 0}})
    with pytest.raises(InputError, match="has no text"):
        trimmed(toys.start(), [" "])


def test_every_column_of_a_sample_is_read(saved):
    sample = str(saved("rows.csv", "question,answer\n好吗,It is good.\n"))
    assert list(sentences(sample, "--trim_vocabulary")) == ["好吗", "It is good."]
    assert list(sentences(sample, "--trim_vocabulary", text_column="answer")) == ["It is good."]


@pytest.mark.slow
def test_an_export_keeps_a_relation_models_markers_and_compares_with_the_whole_model(cli, saved, only_seen, tmp_path):
    tokenizer = WordPieceTokenizer([*toys.VOCABULARY, *(f"[unused{number}]" for number in range(4))])
    start = dataclasses.replace(
        toys.start(vocab_size=len(tokenizer.vocabulary), num_hidden_layers=1), tokenizer=tokenizer
    )
    task = toys.relation(tokenizer, labels=("x", "y"), max_seq_length=20)
    toys.Model(task, start, toys.devices.for_serving()).save(model := tmp_path / "model")
    rows = [{"text": f"the <e1>film</e1> {word} <e2>a</e2>", "label": "xy"[n % 2]} for n, word in enumerate("abc")]
    saved("texts/one.txt", "the film\n"), saved("texts/two.jsonl", [{"text": "a"}])
    flags = {"model": model, "output_dir": tmp_path / "small", "dev_file": saved("dev.jsonl", rows)}
    output = cli("export", format="model_folder", trim_vocabulary=tmp_path / "texts", **flags).err
    assert "after (+0.0000)" in output and "good" not in resolve(tmp_path / "small").tokenizer.vocabulary
    assert json.loads((tmp_path / "small/bert_tf.json").read_text())["marker_ids"] != list(task.marker_ids)
    before, after = (bert_tf.load(name).predict(rows) for name in (model, tmp_path / "small"))
    assert_allclose(*([answer["scores"]["x"] for answer in own] for own in (before, after)), atol=1e-6)


@pytest.mark.parametrize(("layers", "count", "blocks"), [(6, 3, [0, 2, 5]), (12, 1, [0]), (4, 4, [0, 1, 2, 3])])
def test_blocks_are_evenly_spaced(layers, count, blocks):
    assert shallower.evenly_spaced(toys.start(num_hidden_layers=layers), count) == blocks


def test_each_of_modernberts_blocks_stays_global_or_local():
    for count in range(1, 23):
        blocks = shallower.evenly_spaced(Checkpoint("modern", ModernBertConfig()), count)
        assert [block % 3 == 0 for block in blocks] == [place % 3 == 0 for place in range(count)]
        assert blocks == sorted(set(blocks)) and (count == 1 or blocks[-1] >= 19)


@pytest.mark.parametrize("family", ["Albert", "DebertaV2", "ModernBert", "MPNet"])
def test_transformers_opens_a_model_of_some_blocks_whole(oracle, made, family, tmp_path):
    whole = resolve(made(family, num_hidden_layers=4))
    fewer = shallower.with_blocks(whole, [0, 2])
    folder = written(fewer, tmp_path)  # the oracle refuses a missing or spare tensor
    oracle("released.masked_logits", model=folder, architecture=f"{family}ForMaskedLM", text=SAMPLE)
    second = {name: value for name, value in resolve(folder).weights.items() if ".blocks.1." in name}
    assert bool(second) != whole.config.share_blocks and resolve(folder).config.num_hidden_layers == 2
    assert all(np.array_equal(value, whole.weights[name.replace(".1.", ".2.")]) for name, value in second.items())
