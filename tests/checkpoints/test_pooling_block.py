"""A mean-pooled head is stored as one more block, so that transformers gives its answers."""

import json

import pytest

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from tests import toys
from tests.conftest import FIXTURES

TEXTS = ["good", "the film . good bad ?", "bad " * 30]  # the last is cut
TASK = Classification(labels=("no", "yes", "perhaps"), pairs=False, max_seq_length=10, mean_pooling=True)


def scores(model):
    return [pytest.approx(answer["scores"], abs=2e-5) for answer in model.predict(TEXTS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    toys.model(TASK).save(folder := tmp_path_factory.mktemp("mean"))
    return folder


def test_transformers_gives_the_same_scores_also_in_half_precision(folder, oracle):
    ours = bert_tf.load(folder).predict(TEXTS)
    for dtype, tolerance in (("float32", 2e-5), ("float16", 1e-2)):
        theirs = oracle("pipelines.classify", model=folder, texts=TEXTS, dtype=dtype)
        assert theirs == [pytest.approx(answer["scores"], abs=tolerance) for answer in ours]


@pytest.mark.parametrize("family", ["distilbert", "xlm-roberta", "multilingual-bert", "electra"])
def test_transformers_gives_the_same_scores_for_each_family_that_allows_it(family, oracle, tmp_path):
    model = Model.to_train(TASK, resolve(FIXTURES / "families-v1" / family), devices.for_serving(), seed=0)
    model.variables["classifier.kernel"].assign(20 * model.variables["classifier.kernel"].numpy())
    model.save(tmp_path)
    assert oracle("pipelines.classify", model=tmp_path, texts=TEXTS) == scores(Predictor(model))


@pytest.mark.parametrize("name", ["families-v1/mpnet", "families-v1/modernbert", "models-v1/shared_blocks"])
def test_it_is_refused_where_no_block_can_average(name):
    rows = [{"text": "a", "label": label} for label in "xy"]
    with pytest.raises(bert_tf.InputError, match="--layers=-1"):
        toys.task_for(Classification, rows, resolve(FIXTURES / name), mean_pooling=True)


def test_bert_tf_reads_the_model_without_the_block(folder):
    assert json.loads((folder / "config.json").read_text())["num_hidden_layers"] == 3
    stored = resolve(folder)
    assert stored.config == toys.CONFIG and not any(".blocks.2." in n for n in stored.weights)


def test_a_reader_that_does_not_know_the_setting_is_still_right(folder, tmp_path):
    """As release 0.1.0 is, which runs the block."""
    bert_tf.load(folder).save(tmp_path)
    settings = json.loads((tmp_path / "bert_tf.json").read_text())
    del settings["mean_pooling"]
    (tmp_path / "bert_tf.json").write_text(json.dumps(settings))
    assert [answer["scores"] for answer in bert_tf.load(tmp_path).predict(TEXTS)] == scores(bert_tf.load(folder))


def test_a_block_that_another_program_has_trained_is_not_dropped_in_silence(folder, tmp_path):
    bert_tf.load(folder).save(tmp_path)
    tensors = tensor_files.read(path := str(tmp_path / "model.safetensors"))
    name = "bert.encoder.layer.2.output.dense.bias"
    tensor_files.write(path, tensors | {name: tensors[name] + 0.1})
    with pytest.raises(bert_tf.InputError, match="another program has changed it"):
        bert_tf.load(tmp_path)


@pytest.mark.parametrize("format_name", ["onnx", "google"])
def test_an_export_gives_the_same_scores(folder, cli, tmp_path, format_name):
    cli("export", model=folder, format=format_name, output_dir=tmp_path)
    if format_name == "google":  # as the original reads it, which knows nothing of our settings
        settings = json.loads((tmp_path / "bert_tf.json").read_text())
        (tmp_path / "bert_tf.json").write_text(json.dumps(settings | {"mean_pooling": False}))
    assert [answer["scores"] for answer in bert_tf.load(tmp_path).predict(TEXTS)] == scores(bert_tf.load(folder))
