"""The model card: the hub's parser reads it, its code runs, and a user's own README.md is left alone."""

import contextlib
import dataclasses
import json
import re

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import bert_tf
from bert_tf import files
from bert_tf.checkpoints import model_card, model_folder
from bert_tf.checkpoints.resolving import resolve
from bert_tf.export import export_folder
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.usage import usage_of
from bert_tf.training import model_scores
from bert_tf.training.run_folder import RunFolder
from tests import toys
from tests.conftest import FIXTURES

MODELS = FIXTURES / "models-v1"
ROWS = [{"text": f"{word} {letter} film", "label": word} for word in ("good", "bad") for letter in "abcde"]


def card(folder):
    return ModelCard((folder / "README.md").read_text("utf-8"))


def snippets(folder):
    return re.findall(r"```python\n(.*?)```", card(folder).text, re.DOTALL)


def run(folder, code):
    with contextlib.chdir(folder):
        exec(code, names := {})
    return names["answers"]


def resaved(name, folder, **more):
    """Writes a stored model again, without building its network."""
    task = task_of(stored := resolve(MODELS / name))
    stored = dataclasses.replace(stored, settings=task.settings() | more)
    model_folder.write(str(folder), stored, task.standard_head, task.stored_files(), usage_of(task))
    return folder


@pytest.mark.parametrize(
    ("name", "tag", "library"),
    [
        ("../run-v1/run", "text-classification", "transformers"),
        ("multi_label", "text-classification", "transformers"),
        ("regression", "text-classification", "transformers"),
        ("embedding", "feature-extraction", "sentence-transformers"),
        ("classification", "text-classification", "bert-tf"),  # its head reads chosen layers
        ("windows", "text-classification", "bert-tf"),
        ("relation", "text-classification", "bert-tf"),
        ("tagging", "token-classification", "bert-tf"),
        ("question_answering", "question-answering", "bert-tf"),
        ("multiple_choice", "multiple-choice", "bert-tf"),
        ("pretraining", "fill-mask", "bert-tf"),
        ("language_model", "feature-extraction", "bert-tf"),
    ],
)
def test_each_tasks_card_has_code_that_runs_and_agrees(tmp_path, oracle, name, tag, library):
    data, (ours, *theirs) = card(resaved(name, tmp_path)).data, snippets(tmp_path)
    assert (data.pipeline_tag, data.library_name, data.base_model) == (tag, library, None)
    (answer,) = run(tmp_path, ours)
    assert len(theirs) == (library != "bert-tf")
    if library == "transformers":
        scores = {one["label"]: one["score"] for one in oracle("cards.run", folder=tmp_path, code=theirs[0])[0]}
        assert scores == pytest.approx(answer.get("scores") or {"value": answer["value"]}, abs=1e-5)
    elif theirs:
        np.testing.assert_allclose(oracle("cards.run", folder=tmp_path, code=theirs[0])[0], answer, atol=1e-5)


def test_users_words_stay_text():
    words = ["```", "a\n---\nb: c", "<script>x</script>", "[x](y) *a* _b_ | `c` &amp;", "好"]
    scores = {"results": {f"eval_{word}": 0.5 for word in words}, "caveats": words}
    settings = {"task": "classification", "labels": words, "scores": scores, "vocabulary": {}, "target_precision": 0.9}
    parsed = ModelCard(model_card.text(settings, model_card.Usage("text-classification", {"text": "a"}), None))
    assert [result.metric_type for result in parsed.data.eval_results] == words
    tokens = MarkdownIt("commonmark").enable("table").parse(parsed.text)
    assert [json.loads(token.content) for token in tokens if token.info == "json"] == [words]
    inline = [token.children for token in tokens if token.type == "inline"]
    shown = [parts[0].content for parts in inline if [part.type for part in parts] == ["text"]]
    assert all(shown.count(" ".join(word.split())) == 2 for word in words)  # in the table, and under it
    assert "Only bert-tf and its exports hold back unsure answers" in parsed.text


def test_the_base_model_is_a_hub_id_and_never_a_path():
    def base(source, **settings):
        return model_card.base_model(dataclasses.replace(toys.stored(settings), source=source))

    assert base("owner/name@0123abc", base_model="other/name") == "owner/name"
    assert base("/home/me@work/run/model", base_model="owner/name") == "owner/name"
    assert base("/home/me/model") is base("gs://bucket/a@b") is base(None, base_model="/home/me") is None


def test_a_saved_encoder_names_its_base_model(tmp_path):
    start = resaved("embedding", tmp_path / "start", base_model="owner/name")
    bert_tf.BertEncoder.from_pretrained(start).save_pretrained(tmp_path / "saved")
    assert card(tmp_path / "saved").data.base_model == "owner/name"


def test_a_users_readme_outlasts_saving_and_ours_is_replaced(tmp_path):
    readme = resaved("tagging", tmp_path) / "README.md"
    assert card(resaved("classification", tmp_path)).data.pipeline_tag == "text-classification"
    for content in (readme.read_bytes().replace(b"# A model", b"# My model"), b"", b"\xff mine"):
        readme.write_bytes(content)
        model_folder.add_scores(str(resaved("tagging", tmp_path)), model_card.Usage(), {"eval_f1": 1.0}, [])
        assert readme.read_bytes() == content and "README.md" not in model_folder.own_files(str(tmp_path))


def test_a_pretraining_runs_scores_reach_the_card(tmp_path):
    folder, run_folder = resaved("pretraining", tmp_path / "model", global_step=3), RunFolder(tmp_path)
    run_folder.write_eval_results({"global_step": 3, "masked_lm_accuracy": 0.25, "masked_lm_accuracy_before": 0.1})
    model_scores.record(run_folder, task_of(resolve(folder)))
    (result,) = card(folder).data.eval_results
    assert (result.task_type, result.metric_type, result.metric_value) == ("fill-mask", "masked_lm_accuracy", 0.25)


def test_a_runs_scores_follow_its_model_until_that_changes(tmp_path):
    start = resaved("classification", tmp_path / "start", base_model="owner/name")
    options = {"auto": False, "num_train_steps": 1, "dev_fraction": 0.4, "max_seq_length": 16, "num_layers": 1}
    model = bert_tf.fine_tune(start, train=ROWS, output_dir=tmp_path / "run", **options)
    results, first = toys.eval_results(tmp_path / "run"), card(tmp_path / "run/model")
    scores = {result.metric_type: result.metric_value for result in first.data.eval_results}
    assert scores["accuracy"] == results["eval_accuracy"] and "accuracy_low" not in scores
    assert first.data.base_model == "owner/name" and "4 rows of the training file were left out" in first.text
    assert str(tmp_path) not in first.content + (tmp_path / "run/model/bert_tf.json").read_text("utf-8")

    model.save(tmp_path / "copy")
    assert card(tmp_path / "copy").content == first.content
    bert_tf.load(tmp_path / "copy", max_seq_length=8).save(tmp_path / "shorter")
    assert not card(tmp_path / "shorter").data.eval_results

    export(model, folder := tmp_path / "onnx")
    assert card(folder).data.eval_results == first.data.eval_results and "before the export" in card(folder).text
    assert card(folder).data.library_name == "bert-tf" and len(snippets(folder)) == 1
    (folder / "README.md").write_text("mine")
    export(model, folder)
    assert (folder / "README.md").read_text() == "mine"


def export(model, folder):
    """An ONNX export's steps, but for making the graph, which is slow."""
    with files.scratch_folder(str(folder)) as scratch:
        files.write_text(files.join(scratch, "model.onnx"), "a graph")
        export_folder.describe(model._model, scratch)
        export_folder.publish(scratch, str(folder), "model.onnx")
