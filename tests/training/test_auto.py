"""`--auto`: its rules, the rows that it holds out, and whole runs of a toy model."""

import collections
import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.evaluation.scoring import Scores
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.training import advice, auto, holdout
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.run_folder import RunFolder
from tests import toys

FLIPPED = (7, 30)
QUICK = {"num_train_steps": 12, "save_checkpoints_steps": 6, "max_seq_length": 16, "xla": False}


def reviews(count, seed=0):
    random = np.random.default_rng(seed)
    for index in range(count):
        label = ("good", "bad", "好")[index % 3]
        yield {
            "text": " ".join(random.permutation([*[label] * 4, *random.choice(list("abcdefgh"), 2)])),
            "label": label,
        }


def test_the_rate_is_near_the_papers_for_its_sizes():
    assert [auto.learning_rate(BertConfig.named(size)) for size in ("tiny", "base", "large")] == [5.5e-4, 3.8e-5, 2e-5]


@pytest.mark.parametrize(
    ("words", "given", "chosen"),
    [
        (5, {}, {"max_seq_length": 128}),
        (200, {}, {"max_seq_length": 224}),
        (550, {}, {"max_seq_length": 512}),  # 7% is cut
        (900, {}, {"max_seq_length": 128, "long_text": "windows"}),
        (900, {"long_text": "cut"}, {"max_seq_length": 512}),
        (5, {"max_seq_length": 16}, {"max_seq_length": 16}),  # which a resumed run then finds
    ],
)
def test_the_length_follows_the_texts(words, given, chosen):
    rows = [{"text": "good " * words, "label": label} for label in "ab"]
    start = toys.start(max_position_embeddings=512)
    assert toys.auto_settings(Classification, rows, start, **given) == chosen


@pytest.mark.parametrize(("count", "pair", "epochs"), [(2400, False, 20), (2400, True, 4), (960, True, 10)])
def test_pairs_get_fewer_epochs(count, pair, epochs):
    rows = [row | ({"text_pair": "a"} if pair else {}) for row in reviews(count)]
    assert auto.schedule(toys.setup(rows), {}, 10)["num_train_epochs"] == epochs


@pytest.mark.parametrize(
    ("labels", "given", "metric"),
    [
        ("aaabb", {}, "eval_macro_f1"),
        ("aabbc", {}, None),
        ("aaabb", {"keep_best": False}, None),
        ("aaabb", {"best_metric": "eval_loss"}, None),
    ],
)
def test_a_class_that_has_most_rows_cannot_make_guessing_the_best_model(labels, given, metric):
    rows = [{"text": str(n), "label": label} for n, label in enumerate(labels)]
    options = FineTuningOptions(**given, given=frozenset(given))
    assert toys.best_metric(toys.task_for(Classification, rows), rows, options) == metric


@pytest.mark.parametrize(
    ("count", "xla", "given", "grouped"),
    [
        (5000, False, {}, True),
        (4999, False, {}, False),
        (5000, True, {}, False),
        (5000, False, {"train_batch_size": 1}, True),
        (5000, False, {"group_by_length": True}, True),  # a flag overrides only itself
        (5000, False, {"group_by_length": False}, False),
    ],
)
def test_many_questions_are_grouped_by_length_where_shapes_may_change(tmp_path, count, xla, given, grouped):
    rows = [{"question": "?", "context": "a b", "answers": [{"text": "b", "answer_start": 2}]}] * count
    options = FineTuningOptions(auto=True, dev_fraction=0, given=frozenset({"dev_fraction", *given}), **given)
    start, placed = toys.start(max_position_embeddings=512), devices.choose(xla=xla)
    chosen = toys.plan(QuestionAnswering, rows, start, options, placed, tmp_path).options
    assert chosen.group_by_length == grouped
    assert chosen.gradient_accumulation_steps == (2 if grouped and "train_batch_size" not in given else 1)


def test_a_benchmarks_dev_set_chooses_nothing_and_several_workers_train_once():
    rows = list(reviews(30))
    task = toys.task_for(Classification, rows)
    assert (
        auto.evaluation(task, toys.setup(rows, dev=rows), {}, FineTuningOptions(benchmark_metric="eval_accuracy")) == {}
    )
    assert [auto.evaluation(task, toys.setup(rows), {}, FineTuningOptions(), n)["retrain"] for n in (1, 2)] == [
        True,
        False,
    ]


def test_short_passages_leave_room_for_windows_to_overlap():
    rows = [{"question": "?", "context": "a film", "answers": [{"text": "film", "answer_start": 2}]}]
    assert toys.auto_settings(QuestionAnswering, rows, toys.start(max_position_embeddings=512))["max_seq_length"] == 384


def test_held_out_rows_have_each_class_in_its_share_and_no_text_that_is_trained_on():
    sizes = {"a": 200, "b": 40, "c": 10, "lone": 1}
    rows = [{"text": f"{label} {n // 2}", "label": label} for label, size in sizes.items() for n in range(size)]
    rows[1]["text"] = " A  0"  # the same text as the row before
    task = toys.task_for(Classification, rows)
    for seed in range(20):
        held = holdout.held_out(task, rows, 0.2, seed)
        counts = collections.Counter(row["label"] for row in np.array(rows)[held])
        assert counts == pytest.approx({"a": 40, "b": 8, "c": 2}, abs=1)
        assert (held[:250:2] == held[1:250:2]).all()
    assert (held != holdout.held_out(task, rows, 0.2, 0)).any()


def test_a_passages_questions_stay_together():
    rows = [{"question": str(n), "context": f"passage {n // 5}"} for n in range(50)]
    held = holdout.held_out(QuestionAnswering(), rows, 0.2, 0).reshape(10, 5)
    assert sorted(held.sum(1)) == [0] * 8 + [5] * 2


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("auto"), list(reviews(120))
    for index in FLIPPED:
        rows[index]["label"] = "好"
    for name, own in (("train", rows), ("test", reviews(30, seed=1))):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    toys.model().save(folder / "start")
    files = {"train_file": folder / "train.jsonl", "test_file": folder / "test.jsonl"}
    return {"init_checkpoint": folder / "start", **files, **QUICK}


@pytest.fixture(scope="module")
def run(flags):
    return toys.trained_by("classify", flags["train_file"].with_name("run"), flags)


def test_small_data_is_scored_on_held_out_rows_and_then_trained_on_whole(run):
    chosen, results = json.loads((run / "run.json").read_text())["auto"], toys.eval_results(run)
    assert chosen.items() >= {"dev_fraction": 0.2, "retrain": True, "probe": True, "learning_rate": 0.0059}.items()
    held = [json.loads(line) for line in (run / "dev_predictions.jsonl").read_text("utf-8").splitlines()]
    texts = [row["text"] for row in reviews(120)]
    assert len(held) == 24 and all(texts[row["row"] - 1] == row["text"] for row in held)
    assert (
        resolve(run / "held_out").settings["global_step"] == resolve(run).settings["global_step"] == 12
    )  # a temperature suits both
    assert results["eval_accuracy"] > 0.9 > 0.4 > results["eval_accuracy_baseline"]
    assert results["test_accuracy"] == 1 and results["test_accuracy_baseline"] == pytest.approx(1 / 3)
    data = [json.loads((own / "run.json").read_text())["data"]["the training data"] for own in (run, run / "held_out")]
    assert data[0] != data[1] and "Learning curves" in (run / "report.html").read_text("utf-8")


def test_transformers_gives_the_default_runs_answers(run, oracle):
    texts = [row["text"] for row in reviews(6, seed=2)]
    ours = [pytest.approx(answer["scores"], abs=1e-4) for answer in bert_tf.load(run).predict(texts)]
    assert oracle("pipelines.classify", model=run / "model", texts=texts) == ours


def test_answering_later_keeps_the_dev_scores_and_a_later_dev_file_is_refused(cli, flags, run, saved, tmp_path):
    again = shutil.copytree(run, tmp_path / "again")
    cli("classify", output_dir=again, do_predict=True, test_file=saved("test.jsonl", reviews(4)))
    before, after = toys.eval_results(run), toys.eval_results(again)
    assert after["eval_loss"] == before["eval_loss"] and after["test_accuracy_baseline"] == 0.5
    placeholders = saved("all.jsonl", [row | {"label": "bad"} for row in reviews(4)])
    assert "look like placeholders" in cli("classify", output_dir=again, do_predict=True, test_file=placeholders).err
    assert (
        "some of its training rows"
        in cli("classify", output_dir=again, dev_file=flags["test_file"], status=2, **flags).err
    )


@pytest.mark.parametrize("classes", [60, 2])
def test_rows_too_few_to_score_the_probe_on_get_it_unscored(flags, classes):
    rows = [{"text": f"a {n}", "label": n % classes} for n in range(max(6, classes))]
    start = resolve(flags["init_checkpoint"])
    task = toys.task_for(Classification, rows, max_seq_length=16)
    probe = Probe(task, rows, start, devices.choose(distribution_strategy="off"), seed=0)
    assert auto.head(toys.setup(rows, checkpoint=start), probe) == {"probe": True, "mean_pooling": True}
    assert not probe.beats_guessing and (classes == 2 or probe.suspects() == [])


@pytest.mark.slow
def test_after_an_early_stop_the_second_run_is_as_long_as_the_best_was(cli, flags, tmp_path):
    flags = flags | {"num_train_steps": 400, "eval_steps": 4, "early_stopping_patience": 1}
    cli("classify", output_dir=tmp_path, **flags)
    best = max(toys.metrics(tmp_path / "held_out", "eval"), key=lambda row: row["eval_accuracy"])["step"]
    assert resolve(tmp_path).settings["global_step"] == best * 120 / 96 < 400


@pytest.mark.parametrize(
    ("score", "low", "baseline", "warns"),
    [(1, 0.963, 0.97, False), (0.98, 0.949, 0.95, False), (0.56, 0.5, 0.53, True), (0.54, 0.535, 0.53, True)],
)
def test_only_a_small_gain_is_called_guessing(score, low, baseline, warns):
    results = {"a": score, "a_low": low, "a_high": 1, "a_baseline": baseline}
    assessment = Scores(Classification(), [{}] * 100, results, "a", Evaluation(None, {}), None)
    assert bool(advice.on_run(assessment, [], FineTuningOptions(auto=True), toys.CONFIG)) == warns


def test_the_flipped_labels_are_the_first_suspects(run):
    suspects = [json.loads(line) for line in (run / "suspects.jsonl").read_text("utf-8").splitlines()]
    assert {(row["row"], row["label"], row["suggested"]) for row in suspects[:2]} == {
        (8, "好", "bad"),
        (31, "好", "good"),
    }
    page = (run / "report.html").read_text("utf-8")
    assert "training row 8<" in page and "a held-out part of" in page
    assert "trained from" in page and f"trained from {run.name}/" not in page
    assert [row["score"] for row in suspects] == sorted((row["score"] for row in suspects), reverse=True)


@pytest.mark.slow
def test_the_flags_that_it_logs_repeat_the_run(cli, flags, run, tmp_path):
    again = shutil.copytree(run, tmp_path / "again")
    said = cli("classify", output_dir=again, **flags).err
    assert said.count("is complete") == 2 and toys.largest_difference(run, again) == 0
    chosen = said.partition("--auto chose ")[2].splitlines()[0].split()
    assert not any(flag.startswith(("--max_seq_length", "--num_train_epochs")) for flag in chosen)  # the user's win
    cli("classify", *chosen, output_dir=tmp_path / "plain", **flags | {"auto": False})
    assert toys.trained_alike(run, tmp_path / "plain")


@pytest.mark.slow
@pytest.mark.parametrize("stopped", ["held_out", "run"])
def test_a_stopped_run_goes_on_with_its_choices(cli, flags, run, tmp_path, monkeypatch, stopped):
    save, flags = RunFolder.save_checkpoint, flags | {"output_dir": tmp_path / "run"}

    def save_and_die(folder, model, *arguments, **options):
        save(folder, model, *arguments, **options)
        if folder.path.endswith(stopped) and model.step == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_checkpoint", save_and_die)
        cli("classify", status=130, **flags)
    monkeypatch.setattr(auto, "learning_rate", lambda config: 0.5)  # as a later release might
    assert "Resuming at step 6" in cli("classify", **flags).err
    assert toys.trained_alike(run, tmp_path / "run")


@pytest.mark.slow
def test_a_finished_run_is_calibrated_in_the_weights_that_transformers_reads(flags, tmp_path, oracle):
    options = {"train": flags["train_file"], "dev": flags["test_file"], "output_dir": tmp_path, **QUICK}
    models = [
        bert_tf.fine_tune(flags["init_checkpoint"], calibrate=calibrate, verbose=False, learning_rate=1e-3, **options)
        for calibrate in (False, True)
    ]
    temperature = resolve(tmp_path).settings["temperature"]
    plain, tuned = (np.array(list(model.predict(["a good"])[0]["scores"].values())) for model in models)
    assert abs(temperature - 1) > 0.1
    np.testing.assert_allclose(tuned, plain ** (1 / temperature) / (plain ** (1 / temperature)).sum(), atol=1e-3)
    ids = bert_tf.Tokenizer.from_pretrained(tmp_path).encode("a good").ids
    theirs = oracle(
        "forward",
        model=tmp_path / "model",
        architecture="BertForSequenceClassification",
        inputs={"input_ids": [ids]},
    )
    assert theirs["problems"] == []
    np.testing.assert_allclose(np.exp(theirs["logits"][0]) / np.exp(theirs["logits"][0]).sum(), tuned, atol=1e-5)


@pytest.mark.slow
def test_without_auto_a_poor_run_says_so_and_names_the_flag(cli, flags, tmp_path):
    plain = flags | {"auto": False, "output_dir": tmp_path / "run", "num_train_steps": 2}
    said = cli("classify", dev_fraction=0.25, **plain).err
    assert "little better than guessing" in said and "--auto chooses" in said
    assert "looks undertrained" in cli("classify", overwrite=True, **plain).err


@pytest.mark.parametrize(
    ("given", "fault"),
    [({"dev_fraction": 0.1, "dev_file": None}, "Drop either"), ({"auto": False, "retrain": True}, "needs held-out")],
)
def test_flags_that_clash_are_refused(cli, flags, tmp_path, given, fault):
    given = given | ({"dev_file": flags["test_file"]} if "dev_file" in given else {})
    assert fault in cli("classify", output_dir=tmp_path, status=2, **flags | given).err


def other_rows(task):
    for number, row in enumerate(reviews(60)):
        words, label = [*row["text"].replace(row["label"], "").split(), "the"], row["label"]
        words.insert(place := number % 4, label)
        answer = {"text": label, "answer_start": len(" ".join([*words[:place], ""]))}
        yield {
            "tagging": {"words": words, "tags": ["B-X" if word == label else "O" for word in words]},
            "question_answering": {"question": "?", "context": " ".join(words), "answers": [answer]},
            "multiple_choice": {
                "context": " ".join(words),
                "choices": np.roll(["南", "a", "b"], number).tolist(),
                "label": number % 3,
            },
            "regression": {"text": row["text"], "label": number % 3 - 0.5},
            "multi_label": {"text": row["text"], "label": [label, *["odd"] * (label == "bad")]},
        }[task]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["tagging", "question_answering", "multiple_choice", "regression", "multi_label"])
def test_every_task_learns_with_no_setting(tmp_path, task):
    toys.model(num_hidden_layers=1).save(tmp_path / "start")
    bert_tf.fine_tune(
        tmp_path / "start",
        task,
        train=list(other_rows(task)),
        retrain=task in ("tagging", "question_answering"),
        output_dir=tmp_path / "run",
    )
    results = toys.eval_results(tmp_path / "run")
    metric = next(name for name in results if f"{name}_baseline" in results)
    assert results[metric] > 0.7 > results[f"{metric}_baseline"]
