"""A model folder knows its own files and its own vocabulary."""

import json
import shutil

import pytest
import tensorflow as tf

import bert_tf
from bert_tf import InputError
from bert_tf.checkpoints.families.bert import Bert
from bert_tf.checkpoints.resolving import complete, is_part_of_model, resolve
from bert_tf.data.records.record_reader import Records
from tests import toys
from tests.conftest import FIXTURES


@pytest.fixture(scope="module")
def model():
    return toys.model(num_hidden_layers=1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["tokenizer.json", "modules.json", "vocab.txt"])
def test_a_users_file_that_would_pass_for_the_models_stops_the_saving(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"did not write .*{name}"):
        model.save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", ["vocab.json", "knowledge.tsv"])
def test_a_users_other_files_stay(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    for _ in range(2):
        model.save(tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert bert_tf.load(tmp_path).embed(["good"]).shape == (1, 12)


@pytest.mark.parametrize("vocabulary", [toys.VOCABULARY[:-9], [*toys.VOCABULARY[:5], *toys.VOCABULARY[:4:-1]]])
def test_a_cut_or_swapped_vocabulary_is_refused(model, tmp_path, vocabulary):
    model.save(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    for opener in (bert_tf.load, bert_tf.Tokenizer.from_pretrained):
        with pytest.raises(InputError, match="another vocabulary"):
            opener(tmp_path)


def test_a_strangers_short_vocabulary_is_refused_unless_the_user_names_it(model, tmp_path, said):
    model.save(tmp_path)
    (tmp_path / "bert_tf.json").unlink()
    bert_tf.Tokenizer.from_pretrained(tmp_path)
    assert "word table" not in said()
    (tmp_path / "vocab.txt").write_text("\n".join(toys.VOCABULARY[:30]), "utf-8")
    for opener in (bert_tf.load, bert_tf.Tokenizer.from_pretrained):
        with pytest.raises(InputError, match="word table of 67 rows, but its vocabulary has only 30"):
            opener(tmp_path)
    assert complete(resolve(tmp_path), vocabulary=toys.VOCABULARY[:30]).tokenizer.vocabulary == toys.VOCABULARY[:30]


def test_spare_rows_in_a_word_table_are_told_from_a_vocabulary_that_stops_within_a_line(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert", "vocab_size": 5000}')
    text = "".join(f"{entry}\n" for entry in [*toys.VOCABULARY, *(f"word{n}" for n in range(4600))])
    (tmp_path / "vocab.txt").write_text(text, "utf-8")
    assert len(bert_tf.Tokenizer.from_pretrained(tmp_path).vocabulary) == 4667
    (tmp_path / "vocab.txt").write_text(text[:-3], "utf-8")
    with pytest.raises(InputError, match="cut short"):
        bert_tf.Tokenizer.from_pretrained(tmp_path)


def test_vocab_does_not_write_over_a_models_own(cli, model, tmp_path, saved):
    model.save(tmp_path / "model")
    before, flags = contents(tmp_path / "model"), {"input_file": saved("text", "A film."), "vocab_size": 100}
    assert "belongs to the model" in cli("vocab", **flags, output_file=tmp_path / "model/vocab.txt", status=2).err
    assert contents(tmp_path / "model") == before
    needed = [saved("model/optimizer.safetensors", ""), FIXTURES / "export-v1/export.json"]
    assert all(map(is_part_of_model, map(str, needed))) and not is_part_of_model(str(saved("model/vocab.json", "")))


def test_a_fault_of_ours_is_not_blamed_on_the_model(model, tmp_path, monkeypatch):
    model.save(tmp_path / "whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "edited")
    config = tmp_path / "edited/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": 7}))
    with pytest.raises(InputError, match="'architectures' has the wrong form"):
        bert_tf.load(tmp_path / "edited")
    monkeypatch.setattr(Bert, "read_fields", lambda *_: {}["slip"])
    with pytest.raises(KeyError, match="slip"):
        bert_tf.load(tmp_path / "whole")


def test_only_an_error_of_parsing_has_the_records_read_again(tmp_path):
    records = Records(toys.write_records(tmp_path / "records", toys.records(9)), "--input_file")
    (tmp_path / "records").write_bytes((tmp_path / "records").read_bytes()[:-9])
    assert records.find_fault(tf.errors.InvalidArgumentError(None, None, "Incompatible shapes")) is None
    assert "cut short" in records.find_fault(tf.errors.DataLossError(None, None, "truncated record"))
