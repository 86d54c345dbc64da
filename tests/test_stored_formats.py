"""What users stored with an earlier release still opens. These fixtures are never made again."""

import json
import shutil

import keras
import numpy as np
import pytest

import bert_tf
from bert_tf.data.records.record_reader import Records
from bert_tf.export import export_folder
from bert_tf.runtime import inference
from bert_tf.tasks.registry import trainable
from tests import stopped_runs, toys
from tests.conftest import FIXTURES

RUN = FIXTURES / "run-v1"
SETTINGS = {"max_seq_length": 12, "train_batch_size": 4, "learning_rate": 0.02, "num_train_steps": 60, "dropout": 0}


def test_a_version_1_model_folder_gives_the_answers_that_it_gave():
    stored = [json.loads(line) for line in (RUN / "run/test_predictions.jsonl").read_text("utf-8").splitlines()]
    answers = bert_tf.load(RUN / "run/model").predict(["a good film", "差"])
    assert [answer["label"] for answer in answers] == ["好", "bad"]
    for answer, old in zip(answers, stored, strict=True):
        assert answer["scores"] == pytest.approx(old["scores"], abs=1e-5)


def split_numbers(answer):
    """The answer without its numbers, and the numbers."""
    numbers = []
    return json.loads(json.dumps(answer), parse_float=lambda text: numbers.append(float(text))), numbers


@pytest.mark.parametrize(
    "task", [*trainable(), "pretraining", "language_model", "left_to_right", "shared_blocks", "knowledge"]
)
def test_a_version_1_model_of_every_task_gives_the_answers_that_it_gave(task, monkeypatch):
    monkeypatch.setattr(inference, "for_any_size", lambda function, free_axes: function)  # tracing would take longer
    case = json.loads((FIXTURES / "models-v1/answers.json").read_text("utf-8"))[task]
    model = bert_tf.load(FIXTURES / "models-v1" / task)
    answers = (
        model.embed(case["rows"]).tolist() if task in ("embedding", "language_model") else model.predict(case["rows"])
    )
    (shape, numbers), (old_shape, old_numbers) = split_numbers(answers), split_numbers(case["answers"])
    assert shape == old_shape and numbers == pytest.approx(old_numbers, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "without"), [("byte_pairs", None), ("byte_pairs", "tokenizer.json"), ("sentence_pieces", None)]
)
def test_a_version_1_model_with_a_relatives_tokenizer_gives_the_ids_and_answers_that_it_gave(
    name, without, tmp_path, monkeypatch
):
    """transformers gave these ids and scores for the stored folder."""
    monkeypatch.setattr(inference, "for_any_size", lambda function, free_axes: function)
    case = json.loads((FIXTURES / "models-v1/tokenizers.json").read_text("utf-8"))[name]
    folder = shutil.copytree(FIXTURES / "models-v1" / name, tmp_path / "model", ignore=lambda *_: [without])
    tokenizer = bert_tf.Tokenizer.from_pretrained(folder)
    assert name == "byte_pairs" or tokenizer.ids("a ▁") == tokenizer.ids("a")
    for row, answer, old in zip(case["rows"], bert_tf.load(folder).predict(case["rows"]), case["answers"], strict=True):
        encoding = tokenizer.encode(**row)
        assert (encoding.ids, encoding.segment_ids) == (old["ids"], old["segment_ids"])
        assert answer["scores"] == pytest.approx(old["scores"], abs=1e-5)


@pytest.mark.parametrize(
    "name", ["stopped-v1/auto_with_a_mean_head/finished", "stopped-v1/unscaled_regression/finished", "onnx-v1/int8"]
)
def test_a_version_1_mean_head_regression_and_int8_export_give_the_answers_that_they_gave(name):
    case = json.loads((FIXTURES / "stopped-v1/answers.json").read_text("utf-8"))[name]
    shape, numbers = split_numbers(bert_tf.load(FIXTURES / name).predict(case["rows"]))
    old_shape, old_numbers = split_numbers(case["answers"])
    tolerance = 5e-3 if "int8" in name else 1e-5  # processors round 8-bit products differently
    assert shape == old_shape and numbers == pytest.approx(old_numbers, abs=tolerance)


FAMILIES = FIXTURES / "families-v1"


@pytest.mark.parametrize(
    "name", ["distilbert", "xlm-roberta", "multilingual-bert", "mpnet", "modernbert", "electra", "dense"]
)
def test_a_version_1_model_of_every_family_gives_the_ids_and_answers_that_it_gave(name, monkeypatch):
    """transformers, or for `dense` sentence-transformers, gave these for the stored folder."""
    monkeypatch.setattr(inference, "for_any_size", lambda function, free_axes: function)
    stored = json.loads((FAMILIES / "answers.json").read_text("utf-8"))
    model, texts, old = bert_tf.load(FAMILIES / name), stored["texts"], stored[name]
    assert [bert_tf.Tokenizer.from_pretrained(FAMILIES / name).encode(text).ids for text in texts] == old["ids"]
    answers = (
        model.embed(texts).tolist()
        if name == "dense"
        else [own.get("scores") or own["tokens"] for own in model.predict(texts)]
    )
    assert split_numbers(answers)[1] == pytest.approx(old["numbers"], abs=1e-5)


@pytest.mark.parametrize("name", ["distilbert", "mpnet", "modernbert", "electra"])
def test_a_version_1_keras_file_of_every_family_holds_its_folders_encoder(name):
    inputs, encoder = toys.inputs(vocab_size=30), bert_tf.BertEncoder.from_pretrained(FAMILIES / name)
    stored = keras.saving.load_model(FAMILIES / f"{name}.keras")
    np.testing.assert_allclose(stored(inputs)["sequence_output"], encoder(inputs)["sequence_output"], atol=1e-6)


def test_version_1_records_in_another_tokenizer_bring_it_along():
    tokenizer, _ = Records(str(FAMILIES / "records/*"), "--input_file").tokenizer_and_casing()
    stored = json.loads((FAMILIES / "answers.json").read_text("utf-8"))
    assert [tokenizer.encode(text).ids for text in stored["texts"]] == stored["xlm-roberta"]["ids"]


def test_a_version_1_export_is_replaced_and_the_users_file_beside_it_is_kept(tmp_path):
    folder = shutil.copytree(FIXTURES / "export-v1", tmp_path / "export")
    (folder / "notes.txt").write_text("mine")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/model.onnx").write_text("new")
    export_folder.publish(str(tmp_path / "new"), str(folder), "model.onnx")
    assert sorted(path.name for path in folder.iterdir()) == ["export.json", "model.onnx", "notes.txt"]


def test_a_later_version_is_refused(tmp_path):
    folder = shutil.copytree(RUN / "start", tmp_path / "model")
    (folder / "bert_tf.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(bert_tf.InputError, match="Upgrade bert-tf"):
        bert_tf.load(folder)


def test_a_version_1_run_folder_is_known_as_complete_and_goes_on(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "copy")
    flags = {"data_dir": folder, "init_checkpoint": folder / "start", "output_dir": folder / "run", **SETTINGS}
    assert "is complete" in cli("classify", **flags).err
    assert "the training data differs" in cli("classify", group_by_length=True, status=2, **flags).err
    assert "Resuming at step 60" in cli("classify", **flags | {"num_train_steps": 62}).err
    assert toys.eval_results(folder / "run")["eval_accuracy"] == 1


@pytest.mark.parametrize("name", stopped_runs.RUNS)
def test_a_version_1_run_that_was_stopped_half_way_ends_with_the_model_that_its_release_gave(name, tmp_path, capsys):
    stored = FIXTURES / "stopped-v1" / name
    run = shutil.copytree(stored / "run", tmp_path / "run")
    assert stopped_runs.RUNS[name](FIXTURES, run) == 0
    assert "Resuming at step 4" in capsys.readouterr().err
    assert toys.trained_alike(run, stored / "finished")
    written = {path.name for path in (run / "model").iterdir()}
    assert written == {"README.md", *(path.name for path in (stored / "finished").iterdir())}
    for file in ("config.json", "bert_tf.json"):
        now, then = (json.loads((folder / file).read_text("utf-8")) for folder in (run / "model", stored / "finished"))
        # 0.1.0 stored two options of a head with every embedding model, which has none.
    dropped = {"bert_tf_version", *(("freeze_encoder", "mix_layers") if then.get("task") == "embedding" else ())}
    assert now.items() >= {name: value for name, value in then.items() if name not in dropped}.items()


@pytest.mark.parametrize("name", ["bert", "albert", "gpt"])
def test_a_version_1_keras_file_with_the_encoder_in_it_answers_and_trains_on_as_it_did(name):
    """A user's functional model, saved with Adam's moments after three steps."""
    stored = json.loads((FIXTURES / "keras-v1/answers.json").read_text())
    inputs = {key: np.array(values, "int32") for key, values in stored["inputs"].items()}
    assert bert_tf.BertEncoder  # which tells Keras of it
    model = keras.saving.load_model(FIXTURES / f"keras-v1/{name}.keras")
    np.testing.assert_allclose(model(inputs), stored[name]["outputs"], atol=1e-5)
    model.run_eagerly = True
    model.train_on_batch(inputs, np.eye(3)[:2])
    np.testing.assert_allclose(model(inputs), stored[name]["after_one_more_step"], atol=1e-4)


def test_a_version_1_model_that_abstains_gives_the_answers_that_it_gave():
    case = json.loads((FIXTURES / "models-v1/abstaining.json").read_text("utf-8"))
    shape, numbers = split_numbers(bert_tf.load(FIXTURES / "models-v1/abstaining").predict(case["rows"]))
    old_shape, old_numbers = split_numbers(case["answers"])
    assert shape == old_shape and numbers == pytest.approx(old_numbers, abs=1e-5)
    assert {answer["label"] for answer in shape} == {"good", "bad", None}


@pytest.mark.parametrize("name", ["deberta", "layer_norm", "kept_vectors", "reranker"])
def test_a_version_1_deberta_or_model_with_modules_gives_the_numbers_that_it_gave(name, monkeypatch):
    """transformers or sentence-transformers gave these numbers for the stored folder."""
    monkeypatch.setattr(inference, "for_any_size", lambda function, free_axes: function)
    case = json.loads((FAMILIES / "modules.json").read_text("utf-8"))[name]
    model = bert_tf.load(FAMILIES / name)
    if name == "reranker":
        numbers = [answer["value"] for answer in model.predict(list(map(tuple, case["rows"])))]
    else:
        numbers = model.embed(case["rows"])
    np.testing.assert_allclose(numbers, case["numbers"], atol=1e-5)
