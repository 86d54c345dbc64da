"""Heads on chosen layers of a frozen encoder, and encoders cut to their first blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Examples
from tests import toys

ROWS = [{"text": "a good film", "label": "x"}, {"text": "bad", "label": "y"}, {"text": "南京 the film", "label": "z"}]


def task(**settings):
    return Classification(labels=("x", "y", "z"), max_seq_length=20, **settings)


@pytest.mark.parametrize("mix", [False, True], ids=["concatenated", "mixed"])
def test_a_head_reads_the_layers_that_transformers_computes(oracle, tmp_path, mix):
    model, inputs = toys.model(task(layers=(-1, "embeddings", 0), mix_layers=mix)), toys.inputs()
    model.save(tmp_path)
    states = np.array(oracle("hidden_states", model=tmp_path, inputs=inputs))[[2, 0, 1]]
    weights, mask = resolve(tmp_path).weights, inputs["input_mask"][:, :, None]
    if mix:
        shares = np.exp(weights["reader.shares"]) / np.exp(weights["reader.shares"]).sum()
        features = weights["reader.scale"] * np.tensordot(shares, states, 1)
    else:
        features = np.concatenate(states, -1)
    expected = (features * mask).sum(1) / mask.sum(1) @ weights["classifier.kernel"] + weights["classifier.bias"]
    assert_allclose(model.network.serve(inputs)["logits"], expected, atol=1e-5)

    texts = [ids[1 : length - 1] for ids, length in zip(inputs["input_ids"], mask.sum((1, 2)), strict=True)]
    examples = Examples.from_ids(model.tokenizer, [[ids] for ids in texts], {})
    assert_allclose(
        model.run(examples, 3).predictions["logits"], model.run(examples, 1).predictions["logits"], atol=1e-5
    )


def test_a_frozen_first_block_stays_as_it_was_while_its_head_learns(cli, tmp_path):
    toys.model().save(tmp_path / "start")
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in ROWS), "utf-8")
    paths = {
        "init_checkpoint": tmp_path / "start",
        "train_file": tmp_path / "train.csv",
        "output_dir": tmp_path / "run",
    }
    flags = {"auto": False, "freeze_encoder": True, "mix_layers": True, "layers": "embeddings,0", "num_layers": 1}
    output = cli("classify", **paths, **flags, max_seq_length=20, learning_rate=0.1, num_train_steps=40)
    assert f"Training {12 * 3 + 3 + 2 + 1} parameters" in output.err and "warning" not in output.err

    before, after = resolve(tmp_path / "start").weights, resolve(tmp_path / "run")
    assert after.config.num_hidden_layers == 1 and after.weights["reader.shares"].any()
    for name in (name for name in after.weights if name.startswith("encoder.")):
        assert_array_equal(after.weights[name], before[name])
    assert [row["label"] for row in bert_tf.load(tmp_path / "run").predict(ROWS)] == ["x", "y", "z"]
    assert not task().keeps_heads(after)  # it has the same shape, but read other features

    again = {"output_dir": paths["output_dir"], "dev_file": paths["train_file"], "status": 2}
    assert "was trained with ('embeddings', 0)" in cli("classify", **again, layers=-1).err
    assert "was trained with 1" in cli("classify", **again, num_layers=2).err
    assert "or embeddings" in cli("classify", **again, layers="embedding").err


def test_a_layer_that_the_model_lacks_is_named():
    with pytest.raises(InputError, match="no layer -3: this model has 2 layers"):
        toys.model(task(layers=(-1, -3)))
    with pytest.raises(InputError, match="num_layers is 3, but toy has 2 layers"):
        toys.start().with_first_layers(3)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, (True, True)),
        ({"freeze_encoder": False}, (False, True)),
        ({"mix_layers": False}, (False, False)),
        ({"mix_layers": False, "freeze_encoder": True}, (True, False)),
        ({"layers": (-1,)}, (False, False)),
    ],
)
def test_elmo_is_frozen_and_mixed_only_as_far_as_the_user_left_it_open(chosen, expected):
    elmo, bert = toys.start(context="recurrent", embedding_size=6), toys.start()
    settled = toys.task_for(Classification, ROWS, elmo, **chosen)
    assert (settled.freeze_encoder, settled.mix_layers) == expected
    stored = toys.task_for(Classification, ROWS, bert, **chosen).settings()
    assert stored["freeze_encoder"] is chosen.get("freeze_encoder", False) and stored["mix_layers"] is False
