import dataclasses
import json
import logging
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints import google, growing, resolving, tensor_files
from bert_tf.checkpoints.checkpoint import Checkpoint, restore
from bert_tf.distribute import devices
from bert_tf.errors import InputError
from bert_tf.runtime.model import Model
from bert_tf.tasks.pretraining.task import Pretraining
from tests import toys
from tests.conftest import GOLDEN


@pytest.fixture(scope="module")
def model():
    return toys.model()


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def load(name):
    return Model.trained(resolving.complete(resolving.resolve(name)), devices.choose())


def edit_weights(folder, edit):
    path = str(folder / "model.safetensors")
    tensor_files.write(path, edit(tensor_files.read(path)))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_transformers_opens_a_model_folder_and_gives_the_same_logits(oracle, model, folder):
    inputs = toys.inputs()
    theirs = oracle("forward", model=folder, architecture="BertForPreTraining", inputs=inputs)
    ours, real = model.network.serve(inputs), inputs["input_mask"] == 1
    assert theirs["problems"] == []
    assert_allclose(ours["logits"].numpy()[real], np.array(theirs["prediction_logits"])[real], atol=1e-5)
    assert_allclose(ours["next_sentence_logits"], theirs["seq_relationship_logits"], atol=1e-5)
    texts = {"text": "The GOOD café.", "text_pair": "南京?"}
    assert oracle("tokenize", model=folder, **texts) == bert_tf.Tokenizer.from_pretrained(folder).encode(**texts).ids


def test_transformers_opens_a_model_without_next_sentence_prediction(oracle, tmp_path):
    toys.model(Pretraining(max_seq_length=9, next_sentence=False)).save(tmp_path)
    assert oracle("forward", model=tmp_path, architecture="BertForMaskedLM", inputs=toys.inputs())["problems"] == []


@pytest.mark.parametrize(("options", "tolerance"), [({"max_shard_size": "4KB"}, 0), ({"dtype": "bfloat16"}, 0.01)])
def test_what_transformers_saves_opens_here(oracle, folder, tmp_path, options, tolerance):
    oracle("save_again", model=folder, architecture="BertForPreTraining", folder=tmp_path / "theirs", **options)
    again = load(tmp_path / "theirs")
    again.save(tmp_path / "again")
    assert toys.largest_difference(tmp_path / "again", folder) <= tolerance
    assert again.tokenizer.vocabulary == toys.VOCABULARY


def test_old_names_without_a_prefix_or_a_tokenizer_config(folder, tmp_path):
    def old(name):
        return name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    copy = shutil.copytree(folder, tmp_path / "old")
    edit_weights(copy, lambda weights: {old(name): value for name, value in weights.items()})
    for name in ("tokenizer_config.json", "bert_tf.json"):
        (copy / name).unlink()
    assert toys.largest_difference(copy, folder) == 0
    assert load(copy).tokenizer.do_lower_case


def test_a_missing_or_misshapen_tensor_is_named(folder):
    name = "bert.encoder.layer.1.intermediate.dense.bias"
    edit_weights(folder, lambda weights: weights | {name: np.zeros(21, "float32")})
    with pytest.raises(InputError, match=rf"{name} has shape \[21\], but the config asks for \[20\]"):
        load(folder)
    edit_weights(folder, lambda weights: {key: value for key, value in weights.items() if key != name})
    with pytest.raises(InputError, match=f"lacks the tensor {name}"):
        load(folder)


@pytest.mark.parametrize(("labels", "reason"), [(3, "has 2 outputs and the data needs 3"), (2, "is for other labels")])
def test_a_load_says_why_a_head_is_replaced(caplog, labels, reason):
    checkpoint = Checkpoint("old", read_weights=lambda: {"classifier.bias": np.zeros(2)})
    with caplog.at_level(logging.INFO, "bert_tf"):
        restore({"classifier.bias": np.zeros(labels)}, checkpoint, allow_new=True, with_heads=False)
    assert f"The checkpoint's classifier {reason}" in caplog.text and "so a new one is trained." in caplog.text


def test_a_load_reports_what_was_loaded_new_and_unused(folder, caplog):
    edit_weights(folder, lambda weights: {k.replace("cls.seq_relationship", "other"): v for k, v in weights.items()})
    with caplog.at_level(logging.INFO, "bert_tf"):
        toys.model().restore(resolving.resolve(folder), allow_new=True)
    assert "Loaded 44 tensors" in caplog.text and "does not need the checkpoint's other." in caplog.text
    assert "The checkpoint has no next_sentence, so a new one is initialized." in caplog.text
    with pytest.raises(InputError, match="no trained next_sentence"):
        load(folder)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "deberta"}, "model_type 'deberta'"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "wrong ids"),
        ("tokenizer_config.json", {"word_tokenizer_type": "mecab"}, "wrong ids"),
        ("tokenizer_config.json", {"cls_token": {"content": "[MASK]"}}, "not BERT's, and it has no tokenizer.json"),
        ("bert_tf.json", {"format_version": 99}, "Upgrade bert-tf"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(folder, file, change, message):
    edit_json(folder / file, **change)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_another_vocabulary_or_head_count_is_refused(folder):
    with pytest.raises(InputError, match="would mean other words"):
        resolving.complete(resolving.resolve(folder), vocabulary=toys.VOCABULARY[::-1])
    with pytest.raises(InputError, match="4 attention heads"):
        resolving.complete(resolving.resolve(folder), toys.start(num_attention_heads=4).config)


@pytest.mark.parametrize("change", [{"hidden_act": "relu"}, {"layer_norm_eps": 1e-5}])
def test_a_config_that_contradicts_the_model_is_refused_but_on_the_originals_lines(folder, change):
    with pytest.raises(InputError, match=f"config's {next(iter(change))} is"):
        resolving.complete(resolving.resolve(folder), toys.start(**change).config)
    googles = resolving.resolve(GOLDEN / "tf1")
    config = dataclasses.replace(googles.config, **change)
    assert resolving.complete(googles, config).config == config


def test_a_google_config_keeps_its_form_of_gelu_with_a_model_that_has_the_other():
    assert resolving.complete(toys.start(hidden_act="gelu"), toys.CONFIG).config.hidden_act == "gelu_new"


def test_capitals_are_not_kept_for_a_model_that_never_saw_one_but_on_the_originals_lines(folder):
    with pytest.raises(InputError, match="would be read as"):
        resolving.complete(resolving.resolve(folder), do_lower_case=False)
    assert not resolving.complete(resolving.resolve(folder), None, toys.VOCABULARY, False).tokenizer.do_lower_case


def test_an_encoders_new_pooler_passes_its_input_on(tmp_path):
    toys.model(Pretraining(max_seq_length=9, next_sentence=False)).save(tmp_path)
    assert "pooled_output" not in bert_tf.BertEncoder.from_pretrained(tmp_path)(toys.inputs())
    outputs = bert_tf.BertEncoder.from_pretrained(tmp_path, pooler=True)(toys.inputs())
    assert_allclose(outputs["pooled_output"], np.tanh(outputs["sequence_output"][:, 0]), atol=1e-6)


def test_a_config_cannot_make_a_left_to_right_model_see_both_ways():
    with pytest.raises(InputError, match="context is bidirectional, but toy was trained with left_to_right"):
        resolving.complete(toys.start(context="left_to_right"), toys.CONFIG)


@pytest.mark.parametrize("change", [{"share_blocks": False}, {"num_hidden_layers": 1}])
def test_a_config_cannot_change_how_often_a_shared_block_runs(change):
    albert = toys.start(share_blocks=True)
    with pytest.raises(InputError, match=f"config's {next(iter(change))} is"):
        resolving.complete(albert, dataclasses.replace(albert.config, **change))


def only_tokenizer_json(folder, entries, **model):
    """As transformers 5 saves a tokenizer."""
    (folder / "vocab.txt").unlink()
    (folder / "bert_tf.json").unlink(missing_ok=True)
    model = {"type": "WordPiece", "vocab": {entry: index for index, entry in enumerate(entries)}, **model}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    return folder


def test_entries_with_white_space_keep_every_id_through_a_save(folder, tmp_path):
    # The Chinese vocabulary has the first two, and people add line ends as tokens.
    entries = [*toys.VOCABULARY[:-10], "\u2028", "##\u2028", "\n", "a\r\nb", " a", "b\n", *toys.VOCABULARY[-4:]]
    load(only_tokenizer_json(folder, entries)).save(tmp_path / "again")
    again = resolving.resolve(tmp_path / "again").tokenizer
    assert again.ids("南京 a b") == [entries.index(token) for token in "南京ab"]
    assert (
        resolving.complete(resolving.resolve(folder), vocabulary=again.vocabulary).tokenizer.vocabulary
        == again.vocabulary
    )


def test_another_mark_for_later_pieces_is_refused(folder):
    with pytest.raises(InputError, match="wrong ids"):
        resolving.resolve(only_tokenizer_json(folder, toys.VOCABULARY, continuing_subword_prefix="@@"))


def test_a_new_word_gets_a_bias_in_the_span_boundary_head_too(tmp_path):
    toys.model(Pretraining(max_seq_length=9, next_sentence=False, span_boundary=True)).save(tmp_path)
    old = resolving.resolve(tmp_path)
    grown = Model.trained(growing.with_words(old, ["ab"]), devices.choose())
    bias = old.weights["span_boundary.scorer.bias"]
    assert_allclose(grown.variables["span_boundary.scorer.bias"], [*bias, bias[old.tokenizer.ids("ab")].mean()])


def test_gelu_means_tanh_to_google_and_erf_to_hugging_face(folder, tmp_path):
    edit_json(folder / "config.json", hidden_act="gelu")
    google_file = toys.write_model_files(tmp_path, hidden_act="gelu")["bert_config_file"]
    assert resolving.read_config_file(str(folder / "config.json")).hidden_act == "gelu"
    assert resolving.read_config_file(str(google_file)).hidden_act == "gelu_new"


@pytest.mark.parametrize(
    "name", ["", "bert_model.ckpt", "bert_model.ckpt.index", "bert_model.ckpt.data-00000-of-00001"]
)
def test_a_google_checkpoint_by_any_of_its_names_and_without_its_adam_slots(shared, name):
    folder = shared / "data/tf1/keras-bert-toy"
    weights = resolving.resolve(folder / name).weights
    stored = tf.train.load_variable(str(folder / "bert_model.ckpt"), "cls/seq_relationship/output_weights")
    assert len(weights) == 46
    assert (weights["next_sentence.kernel"] == stored.T).all()


def test_every_name_in_the_released_chinese_checkpoint_is_known_and_its_missing_data_is_named(shared):
    prefix = str(shared / "data/tf1/chinese-index-only/bert_model.ckpt")
    names = [name for name, _ in tf.train.list_variables(prefix) if name != "global_step"]
    assert len(names) == 206 and all(google.NAMES.ours(name) != name for name in names)
    with pytest.raises(InputError, match="file is missing or damaged"):
        load(prefix)
