"""Dense and LayerNorm modules give sentence-transformers' answers, also once they are saved, exported or trained."""

import json
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.server.routes import Routes
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.retrieval.task import Retrieval
from tests import toys
from tests.checkpoints.conftest import edited

TEXTS = ["the good film is a bad film . a b c", "bad", "南京 ? a b c d e f g"]
PAIRS = [["the film", text] for text in TEXTS]
ROWS = [{"text": text, "text_pair": pair, "label": number % 2} for number, (text, pair) in enumerate(PAIRS)]
ONE_STEP = {"auto": False, "num_train_steps": 1, "num_warmup_steps": 0, "learning_rate": 0.01, "train_batch_size": 3}


@pytest.fixture(scope="module")
def reranker(oracle, tmp_path_factory):
    encoder, folder = tmp_path_factory.mktemp("encoder"), tmp_path_factory.mktemp("reranker")
    oracle("released.make", family="ModernBert", head="Model", folder=encoder, num_hidden_layers=1)
    oracle("settings.write_reranker", model=encoder, folder=folder, size=12)
    return folder


@pytest.fixture(scope="module")
def embedder(oracle, plain, tmp_path_factory):
    folder, head = tmp_path_factory.mktemp("embedder"), [["LayerNorm", 12], ["Dense", 12, 7], ["Normalize"]]
    prompts = {"prompts": {"query": "q ", "document": "d "}, "default_prompt_name": "query"}
    oracle("settings.write_embedder", model=plain, folder=folder, head=head, **prompts)
    return edited(folder, tmp_path_factory.mktemp("short"), "sentence_bert_config.json", max_seq_length=11)


def values(model):
    return [answer["value"] for answer in model.predict(list(map(tuple, PAIRS)))]


def stored_task(folder):
    return json.loads((folder / "bert_tf.json").read_bytes())["task"]


def test_a_rerankers_scores_are_predicted_served_and_saved(oracle, reranker, tmp_path):
    expected, model = oracle("settings.rerank", model=reranker, pairs=PAIRS), bert_tf.load(reranker)
    assert np.ptp(expected) > 0.01
    assert_allclose(values(model), expected, atol=1e-5)

    work = Routes(model._model, "toy", 8).rerank({"query": "the film", "documents": TEXTS}).tokenize()
    results = work.reply(work.model.run(work.examples, 32).predictions)["results"]
    served = {result["index"]: result["relevance_score"] for result in results}
    assert served == pytest.approx({i: 1 / (1 + math.exp(-score)) for i, score in enumerate(expected)}, abs=1e-5)

    model.save(tmp_path)
    assert stored_task(tmp_path) == "regression+modules" and task_of(resolve(tmp_path)) == model._model.task
    assert_allclose(oracle("settings.rerank", model=tmp_path, pairs=PAIRS), expected, atol=1e-5)
    theirs = re.findall(r"```python\n(.*?)```", (tmp_path / "README.md").read_text("utf-8"), re.DOTALL)[1]
    (answer,) = model.predict([model._model.task.row_format.sample])
    assert oracle("cards.run", folder=tmp_path, code=theirs)[0] == pytest.approx(answer["value"], abs=1e-5)


def test_a_rerankers_head_goes_on_training(oracle, reranker, tmp_path):
    model = bert_tf.fine_tune(reranker, train=ROWS, output_dir=tmp_path, max_seq_length=32, **ONE_STEP)
    assert_allclose(oracle("settings.rerank", model=tmp_path / "model", pairs=PAIRS), values(model), atol=1e-5)
    before, after = resolve(reranker).weights, resolve(tmp_path).weights
    for name in ("dense.0.kernel", "dense.1.gamma", "classifier.kernel"):  # one step of Adam, from the old weights
        assert np.abs(after[name] - before[name]).max() == pytest.approx(0.01, rel=0.1)
    assert toys.task_for(Classification, ROWS, resolve(tmp_path)).dense_sizes == (12, 12)


def test_a_new_head_takes_nothing_from_the_rerankers(reranker):
    start, prices = resolve(reranker), [row | {"label": 1e6 * (1 + row["label"])} for row in ROWS]
    for task in (toys.task_for(Regression, prices, start), toys.task_for(Regression, ROWS, start, layers=(-1,))):
        assert not task.head_pooling and not task.keeps_heads(start)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("4_Dense/config.json", {"out_features": 3}, "out_features 3"),
        ("4_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"}, "Tanh"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("3_LayerNorm/config.json", {"eps": 0.1}, "eps 0.1"),
    ],
)
def test_a_head_that_we_do_not_run_is_refused(reranker, tmp_path, file, changes, message):
    with pytest.raises(InputError, match=message):
        task_of(resolve(edited(reranker, tmp_path, file, **changes))).with_pooling(None)


@pytest.mark.slow
def test_onnx_exports_give_the_same_answers(oracle, reranker, embedder, cli, tmp_path):
    for name, folder in (("reranker", reranker), ("embedder", embedder)):
        cli("export", model=folder, format="onnx", output_dir=tmp_path / name)
    scores = oracle("settings.rerank", model=reranker, pairs=PAIRS)
    assert_allclose(values(bert_tf.load(tmp_path / "reranker")), scores, atol=1e-4)
    vectors = oracle("settings.encode", model=embedder, texts=TEXTS)
    assert_allclose(bert_tf.load(tmp_path / "embedder").embed(TEXTS), vectors, atol=1e-4)


def test_an_embedders_layer_norm_is_run_and_saved(oracle, embedder, tmp_path):
    expected, model = oracle("settings.encode", model=embedder, texts=TEXTS), bert_tf.load(embedder)
    assert_allclose(model.embed(TEXTS), expected, atol=1e-5)
    model.save(tmp_path)
    assert stored_task(tmp_path) == "embedding+dense+layer_norm"
    assert_allclose(oracle("settings.encode", model=tmp_path, texts=TEXTS), expected, atol=1e-5)


def test_pretraining_keeps_how_a_model_makes_its_vectors(oracle, embedder, cli, tmp_path):
    records, folder = toys.write_records(tmp_path / "records", toys.records(4)), tmp_path / "run/model"
    flags = {"auto": False, "num_train_steps": 1, "num_warmup_steps": 0, "train_batch_size": 4, "do_eval": True}
    cli("pretrain", init_checkpoint=embedder, input_file=records, output_dir=tmp_path / "run", do_train=True, **flags)
    before, vectors = oracle("settings.encode", model=embedder, texts=TEXTS), bert_tf.load(folder).embed(TEXTS)
    assert 1e-6 < np.abs(vectors - before).max() < 0.02  # one small step
    assert_allclose(oracle("settings.encode", model=folder, texts=TEXTS), vectors, atol=1e-5)
    assert stored_task(folder) == "pretraining+vectors+dense+layer_norm"
    tuned = toys.task_for(Retrieval, [{"text": text, "text_pair": text} for text in TEXTS], resolve(folder))
    assert tuned.dense_sizes == (12, 7) and tuned.for_role("document").prompt == "d "
    assert "was trained on the records that were scored" in (folder / "README.md").read_text("utf-8")
