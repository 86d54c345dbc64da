"""`evaluate`, `model.evaluate` and the report, on the stored model of each task."""

import json
from html.parser import HTMLParser

import pytest

import bert_tf
from bert_tf.data.datasets.readers import reader_for
from bert_tf.tasks.registry import TASKS
from tests import toys
from tests.conftest import FIXTURES

MODELS = FIXTURES / "models-v1"
HOSTILE = '<script>alert("好")</script> & <img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.marked = [], "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "mark":
            self.marked.append((self.tags[-1][1]["class"], data))

    def handle_endtag(self, tag):
        self.lasttag = ""


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def test_classes_are_scored_as_their_predictions_count_and_users_text_stays_text(cli, saved, tmp_path, oracle):
    model = bert_tf.load(FIXTURES / "run-v1/run")
    texts = ["a good film", "差", "the bad film", "好", HOSTILE, "good", "bad ."]
    guesses = [answer["label"] for answer in model.predict(texts)]
    other = dict(zip(("好", "bad"), ("bad", "好"), strict=True))
    gold = [other[guess] if index in (1, 4) else guess for index, guess in enumerate(guesses)]
    rows = [{"text": text, "label": label} for text, label in zip(texts, gold, strict=True)]
    said = cli("evaluate", model=FIXTURES / "run-v1/run", input_file=saved("in.jsonl", rows), output_dir=tmp_path / "o")

    results = toys.eval_results(tmp_path / "o")
    assert results["eval_accuracy"] == pytest.approx(5 / 7)
    assert (results["eval_accuracy_low"], results["eval_accuracy_high"]) == pytest.approx((0.3589, 0.9178), abs=1e-4)
    assert results["eval_accuracy_baseline"] == pytest.approx(max(map(gold.count, gold)) / 7)
    macro_f1 = oracle("scikit_learn", function="f1_score", true=gold, predicted=guesses, average="macro")
    assert results["eval_macro_f1"] == pytest.approx(macro_f1)
    assert "accuracy 0.714 (95% interval 0.359 to 0.918) on 7 rows" in said.err
    assert model.evaluate(rows) == pytest.approx(results, abs=1e-6)

    written = lines(tmp_path / "o/dev_predictions.jsonl")
    assert [(row["text"], row["label"], row["gold"]) for row in written] == list(zip(texts, guesses, gold, strict=True))
    page = Page(tmp_path / "o/report.html")
    assert HOSTILE in page.text and "2 of 2." in page.text
    assert "Model: run/model" in page.text and f"Data: {tmp_path.name}/in.jsonl" in page.text
    assert "script" not in dict(page.tags)
    assert {own["src"].partition(",")[0] for _, own in page.tags if "src" in own} == {"data:image/png;base64"}


def test_a_report_marks_the_true_entities(cli, saved, tmp_path):
    label = next(tag for tag in json.loads((MODELS / "tagging/bert_tf.json").read_text())["labels"] if tag[0] == "B")
    rows = [{"words": ["the", "<b>", "南京", "film"], "tags": ["O", "O", label, "O"]}]
    rows.append({"words": rows[0]["words"], "tags": ["O", label, "O", "O"]})  # so that one of them is wrong
    cli("evaluate", model=MODELS / "tagging", input_file=saved("in.jsonl", rows), output_dir=tmp_path / "o")
    true = {text for kind, text in Page(tmp_path / "o/report.html").marked if kind == "true"}
    assert true and true <= {"<b>", "南京"}


def test_a_report_marks_the_true_and_the_predicted_answer(cli, saved, tmp_path):
    row = {"question": "the film ?", "context": "a good film in 南京 <i>"}
    guess = bert_tf.load(MODELS / "question_answering").predict([row])[0]["answer"]
    true = "good" if "good" not in guess else "<i>"
    row["answers"] = [{"text": true, "answer_start": row["context"].index(true)}]
    cli("evaluate", model=MODELS / "question_answering", input_file=saved("in.jsonl", [row]), output_dir=tmp_path / "o")
    assert Page(tmp_path / "o/report.html").marked == [("true", true), *[("predicted", guess)] * bool(guess)]


@pytest.mark.parametrize(
    ("task", "field", "metric"),
    [
        ("multi_label", "labels", "eval_accuracy"),
        ("relation", "label", "eval_accuracy"),
        ("multiple_choice", "choice", "eval_accuracy"),
    ],
)
def test_a_model_scores_1_on_the_answers_that_its_release_gave(task, field, metric):
    case = json.loads((MODELS / "answers.json").read_text("utf-8"))[task]
    rows = [{"text": row} if isinstance(row, str) else row for row in case["rows"]]
    rows = [row | {"label": answer[field]} for row, answer in zip(rows, case["answers"], strict=True)]
    results = bert_tf.load(MODELS / task).evaluate(rows)
    assert results[metric] == pytest.approx(1)
    assert sum(name.endswith(("_low", "_high", "_baseline")) for name in results) == 3


def test_numbers_are_scored_by_their_correlation(oracle):
    model, values = bert_tf.load(MODELS / "regression"), [0.5, -1, 2, 0, 0.25]
    rows = [{"text": text, "text_pair": "the film"} for text in ("good", "bad", "好 a", "b c", "南京")]
    expected = oracle("correlations", one=values, other=[answer["value"] for answer in model.predict(rows)])
    results = model.evaluate([row | {"label": value} for row, value in zip(rows, values, strict=True)])
    assert results["eval_pearson_low"] < results["eval_pearson"] == pytest.approx(expected["pearson"], abs=1e-4)


def test_a_model_with_nothing_to_score_and_rows_without_labels_are_refused(cli, saved, tmp_path):
    flags = {"input_file": saved("in.csv", "text\ngood\n"), "output_dir": tmp_path / "o", "status": 2}
    assert "no fine-tuned head" in cli("evaluate", model=MODELS / "pretraining", **flags).err
    assert "no label column" in cli("evaluate", model=MODELS / "classification", **flags).err


def test_labels_cannot_rename_a_models_own(cli, saved, tmp_path):
    tags = json.loads((MODELS / "tagging/bert_tf.json").read_text())["labels"]
    rows = [{"words": ["the", "南京", "film"], "tags": ["O", tags[1], "O"]}]
    flags = {"input_file": saved("in.jsonl", rows), "output_dir": tmp_path / "o"}
    cli("evaluate", model=MODELS / "tagging", labels=",".join(tags[::-1]), **flags)
    assert toys.eval_results(tmp_path / "o") == pytest.approx(bert_tf.load(MODELS / "tagging").evaluate(rows), abs=1e-6)
    flags["overwrite"] = True
    assert "has the labels" in cli("evaluate", model=MODELS / "tagging", labels="O,B-ELSE", status=2, **flags).err
    assert "Drop --labels" in cli("evaluate", model=MODELS / "regression", labels="a", status=2, **flags).err


def test_a_relations_entities_are_shown(cli, saved, tmp_path):
    labels = json.loads((MODELS / "relation/bert_tf.json").read_text())["labels"]
    rows = [{"text": "the 南京film", "e1": [6, 10], "e2": [4, 6], "label": label} for label in labels]
    cli("evaluate", model=MODELS / "relation", input_file=saved("in.jsonl", rows), output_dir=tmp_path / "o")
    tagged = "the <e2>南京</e2><e1>film</e1>"
    assert tagged in Page(tmp_path / "o/report.html").text
    assert lines(tmp_path / "o/dev_predictions.jsonl")[0]["text"] == tagged


@pytest.mark.parametrize(
    ("task", "row", "field", "kept"),
    [
        ("multiple_choice", {"context": "a", "choices": ["b", "c"], "label": "B"}, "label", {"label": 1}),
        ("relation", {"text": "<e1>a</e1> <e2>b</e2>", "label": "has"}, "label", {"label": "has"}),
        ("tagging", {"text": "a b", "entities": [[2, 3, "X"]]}, "entities", {"tags": ["O", "B-X"]}),
    ],
)
def test_a_test_files_labels_are_read_if_every_row_has_one(saved, task, row, field, kept):
    read, bare = reader_for(TASKS[task]).read_file, {name: row[name] for name in row.keys() - {field}}
    assert [own.items() >= kept.items() for own in read(saved("all.jsonl", [row, row]), False)] == [True, True]
    assert [own.keys() & kept.keys() for own in read(saved("some.jsonl", [row, bare]), False)] == [set(), set()]
