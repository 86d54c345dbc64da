"""A family that bert-tf does not have, written here whole: its own names, a field of its own, and its own attention."""

import dataclasses
import functools
import json

import keras
import numpy as np
import pytest
from keras import ops
from safetensors.numpy import load_file, save_file

import bert_tf
from bert_tf.checkpoints.families import bert, registry
from bert_tf.checkpoints.families.family import Family
from bert_tf.checkpoints.weight_names import NameTable
from bert_tf.export import checking, saved_model
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Architecture, attention_bias
from tests import toys


def nearby_attention_bias(inputs, reach):
    places = ops.arange(ops.shape(inputs["input_ids"])[1])
    too_far = ops.abs(ops.expand_dims(places, 1) - places) > reach
    return attention_bias(inputs) - 1e9 * ops.cast(too_far, "float32")


@dataclasses.dataclass(frozen=True)
class NearbyConfig(BertConfig):
    reach: int = 4  # a token sees this many on either side

    def architecture(self):
        return Architecture(attention_bias=functools.partial(nearby_attention_bias, reach=self.reach))


class Nearby(Family):
    model_type, class_prefix, encoder_prefix = "nearby", "Nearby", "nearby."
    names = NameTable({ours: theirs.replace("bert.", "nearby.") for ours, theirs in bert.STARTS.items()})
    config_class = NearbyConfig


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry.FAMILIES, Nearby.model_type, Nearby())


@pytest.fixture
def released(tmp_path):
    """The folder that its makers would publish: the toy BERT's weights, renamed. That BERT is in `plain`."""
    folder = tmp_path / "released"
    toys.model().save(tmp_path / "plain")
    folder.mkdir()
    tensors = load_file(tmp_path / "plain/model.safetensors")
    encoder = {name.replace("bert.", "nearby."): value for name, value in tensors.items() if name.startswith("bert.")}
    save_file(encoder, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(toys.CONFIG.fields() | {"model_type": "nearby", "reach": 2}))
    (folder / "vocab.txt").write_bytes((tmp_path / "plain/vocab.txt").read_bytes())
    return folder


def test_its_encoder_is_bert_under_a_band_mask_and_is_kept_in_a_keras_file(released, tmp_path):
    inputs = toys.inputs()
    real, places = inputs["input_mask"] == 1, np.arange(9)
    band = np.broadcast_to(np.abs(places[:, None] - places) <= 2, (3, 9, 9))
    plain = bert_tf.BertEncoder.from_pretrained(tmp_path / "plain")
    expected = plain(inputs | {"attention_mask": band})["sequence_output"].numpy()[real]
    assert np.abs(plain(inputs)["sequence_output"].numpy()[real] - expected).max() > 0.1

    encoder = bert_tf.BertEncoder.from_pretrained(released)
    encoder.save(tmp_path / "encoder.keras")
    for one in (encoder, keras.saving.load_model(tmp_path / "encoder.keras")):
        np.testing.assert_allclose(one(inputs)["sequence_output"].numpy()[real], expected, atol=1e-5)


def test_it_trains_saves_loads_predicts_and_exports(released, cli, tmp_path):
    saved, served = tmp_path / "saved", tmp_path / "served"
    texts, labels = ["the good film", "bad", "好 . the film . .", "the 差 film"], ["yes", "no", "yes", "no"]
    rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    options = {"max_seq_length": 16, "train_batch_size": 8, "num_train_steps": 60, "learning_rate": 0.01, "dropout": 0}
    bert_tf.fine_tune(released, train=rows * 4, auto=False, num_layers=1, **options).save(saved)

    config = json.loads((saved / "config.json").read_text())
    assert (config["model_type"], config["reach"]) == ("nearby", 2)
    assert config["architectures"] == ["NearbyForSequenceClassification"]
    assert {name.split(".")[0] for name in load_file(saved / "model.safetensors")} == {"nearby", "classifier"}
    answers = bert_tf.load(saved).predict(texts)
    assert [answer["label"] for answer in answers] == labels

    cli("export", model=saved, output_dir=served, text_signature=False)
    ids = [np.array(bert_tf.Tokenizer.from_pretrained(saved).encode(text).ids) for text in texts]
    logits = saved_model.load(str(served))(checking.padded(ids, [row * 0 for row in ids]))["logits"]
    np.testing.assert_allclose(ops.softmax(logits), [list(answer["scores"].values()) for answer in answers], atol=1e-5)
