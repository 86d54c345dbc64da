"""Fine-tunes BERT to answer questions from a passage, as in SQuAD or CMRC 2018, and writes and scores its answers.

bert-tf squad --init_checkpoint=google-bert/bert-base-uncased --train_file=train-v1.1.json \\
    --predict_file=dev-v1.1.json --output_dir=run --learning_rate=3e-5 --num_train_epochs=2
"""

import dataclasses
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if not __package__:  # run by path: make the checkout importable
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from absl import flags

from bert_tf import files
from bert_tf.errors import InputError
from bert_tf.progress import log
from bert_tf.tasks.examples import Row
from bert_tf.tasks.question_answering.span_decoding import Ranking
from data_prep import command
from data_prep.datasets import squad
from run_scripts import shared_flags
from run_scripts.fine_tuning import Job

if TYPE_CHECKING:
    from bert_tf.tasks.question_answering.task import QuestionAnswering
    from bert_tf.training.run_folder import RunFolder


def define_flags(values: flags.FlagValues) -> None:
    def integer(name: str, default: int, text: str) -> None:
        flags.DEFINE_integer(name, default, text, 1, flag_values=values)

    flags.DEFINE_string("train_file", None, "Questions to train on: SQuAD's or CMRC's JSON, or JSON Lines.", values)
    flags.DEFINE_string("predict_file", None, "Questions to answer. If it has answers, it is the dev set.", values)
    flags.DEFINE_alias("dev_file", "predict_file", values)
    integer("doc_stride", 128, "The step between windows over a long passage, in tokens.")
    integer("max_query_length", 64, "Tokens of a question that are kept.")
    integer("max_answer_length", 30, "The most tokens in an answer.")
    integer("n_best_size", 20, "Starts and ends tried in each window, and spans listed for each question.")
    flags.DEFINE_bool("version_2_with_negative", None, "Allow no answer. By default, as the data or model do.", values)
    threshold_help = "By how much no answer must beat the best span. By default the model's own, tuned on dev, or 0."
    flags.DEFINE_float("null_score_diff_threshold", None, threshold_help, flag_values=values)
    flags.DEFINE_bool("verbose_logging", False, "List every question that is left out of training.", values)
    shared_flags.define_tfds(values)
    shared_flags.define_fine_tuning(values, 384)


def main(values: flags.FlagValues) -> None:
    if values.verbose_logging:
        log.setLevel(logging.DEBUG)
    trainable, answerable = values.train_file or values.tfds_name, values.predict_file or values.tfds_name
    do_train, do_eval, do_predict = shared_flags.actions(
        values, do_train=trainable, do_eval=False, do_predict=answerable
    )
    job = Job(values, long_rows=True)
    train_rows = read(values, "train_file", "train", need_answers=True) if do_train else []
    rows = read(values, "predict_file", "validation", do_eval) if answerable or do_eval or do_predict else []

    from bert_tf.model import task_of
    from bert_tf.tasks.question_answering.task import QuestionAnswering
    from bert_tf.training.fine_tuning import DevSet, describe, write_results

    start = shared_flags.start(values, job.run, do_train)
    tokenizer, own = start.require_tokenizer(), QuestionAnswering() if do_train else task_of(start)
    if not isinstance(own, QuestionAnswering):
        raise InputError(
            f"{start.name} has no trained span weights, so its answers would be random. Add --do_train and "
            "--train_file, or name a model that was trained to answer questions."
        )
    chosen = chosen_settings(values, own, train_rows + rows, do_train)
    task = dataclasses.replace(own, **chosen)
    if do_train:
        task = task.for_model(start.require_config(), tokenizer)

    batch_size = values.eval_batch_size if command.given(values, "eval_batch_size") else values.predict_batch_size
    dev = DevSet(task, rows, tokenizer, batch_size) if squad.has_answers(rows) else None
    model = job.model(task, start, squad.in_training_order(train_rows) if do_train else None, dev)
    if do_train:  # which may have tuned the threshold
        assert isinstance(model.task, QuestionAnswering)
        own = model.task
        threshold = chosen.get("null_score_diff_threshold", own.null_score_diff_threshold)
        model.task = task = dataclasses.replace(task, null_score_diff_threshold=threshold)  # nothing saves it again
    if task.version_2_with_negative:
        origin = "as stored with the model"
        if "null_score_diff_threshold" in chosen:
            origin = f"as given; the model keeps {own.null_score_diff_threshold:g}"
        log.info(f"The no-answer threshold is {task.null_score_diff_threshold:g}, {origin}.")

    if do_predict:
        examples = dev.examples if dev else task.featurize(rows, tokenizer)
        if not dev:
            describe("predict", rows, examples, task, tokenizer)
        results = dev.results(model) if dev else model.run(examples, batch_size)
        write_predictions(job.run, task, rows, task.rankings(examples, results.readout))
    if dev:
        extra = {"null_score_diff_threshold": task.null_score_diff_threshold}
        write_results(model, {"": dev}, job.run, **(extra if task.version_2_with_negative else {}))


def read(values: flags.FlagValues, flag: str, split: str, need_answers: bool) -> list[Row]:
    """From the flag's file or, without one, from that split of --tfds_name."""
    if values.tfds_name and not values[flag].value:
        rows = squad.read_tfds(values.tfds_name, split, values.tfds_data_dir)
    else:
        command.require(values, flag)
        rows = squad.read_file(getattr(values, flag), values.encoding)
    source = values[flag].value or values.tfds_name
    if need_answers and not squad.has_answers(rows):
        raise InputError(f"{source} has no answers, so it serves only as --predict_file, with --do_predict.")
    unanswerable = [row["id"] for row in rows if row.get("answers") == []]
    if unanswerable and values.version_2_with_negative is False:
        raise InputError(
            f"{source}: question {unanswerable[0]!r} has no answer, as in SQuAD 2.0, but --version_2_with_negative is "
            "False. Leave the flag out, or set it to True."
        )
    return rows


def chosen_settings(
    values: flags.FlagValues, task: "QuestionAnswering", rows: list[Row], training: bool
) -> dict[str, Any]:
    """Those of the task's settings that the flags or the data decide."""
    chosen = shared_flags.task_settings(values, type(task) if training else task)
    if not chosen.get("version_2_with_negative", task.version_2_with_negative):
        if any(row.get("answers") == [] for row in rows):
            log.info("Some questions have no answer, so --version_2_with_negative is on.")
            chosen["version_2_with_negative"] = True
        elif chosen.get("null_score_diff_threshold"):
            log.warning("--null_score_diff_threshold does nothing without --version_2_with_negative.")
    return chosen


def write_predictions(run: "RunFolder", task: "QuestionAnswering", rows: list[Row], rankings: list[Ranking]) -> None:
    """The original's three files, each a JSON object by question id."""

    def n_best(ranking: Ranking) -> list[Row]:
        return [
            {"text": one.text, "probability": probability, "start_logit": one.start_logit, "end_logit": one.end_logit}
            for one, probability in ranking.probabilities().items()
        ]

    contents: dict[str, list[Any]] = {
        "predictions.json": [ranking.choose(task.null_score_diff_threshold).text for ranking in rankings],
        "nbest_predictions.json": [n_best(ranking) for ranking in rankings],
    }
    if task.version_2_with_negative:
        contents["null_odds.json"] = [ranking.null_odds for ranking in rankings]
    for name, content in contents.items():
        files.write_json(run.result_file(name), {row["id"]: item for row, item in zip(rows, content, strict=True)})
    log.info(f"Wrote {', '.join(contents)} in {run.path}.")


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
