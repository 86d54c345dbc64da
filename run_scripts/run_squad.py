"""Fine-tunes BERT to answer questions from a passage, as in SQuAD or CMRC 2018, and writes and scores its answers.

bert-tf squad --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=run
"""

import dataclasses
import logging
import sys
from typing import Any, cast

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import InputError, files, log
from bert_tf.data.datasets import squad
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.question_answering.span_decoding import Ranking
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.training.run_folder import RunFolder
from data_prep import command
from run_scripts import fine_tuning, shared_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("train_file", None, "Questions to train on: SQuAD's or CMRC's JSON, or JSON Lines.", values)
    flags.DEFINE_string("predict_file", None, "Questions to answer. If it has answers, it is the dev set.", values)
    flags.DEFINE_alias("dev_file", "predict_file", values)
    flags.DEFINE_bool("verbose_logging", False, "List every question that is left out of training.", values)
    command.define_tfds(values)
    command.define_table_options(values, "delimiter", "skip_bad_rows")
    fine_tuning.define_flags(values, QuestionAnswering.options(), "probe")


def main(values: flags.FlagValues) -> None:
    if values.verbose_logging:
        log.setLevel(logging.DEBUG)
    trainable, answerable = values.train_file or values.tfds_name, values.predict_file or values.tfds_name
    do_train, do_eval, do_predict = shared_flags.actions(
        values, do_train=trainable, do_eval=False, do_predict=answerable
    )
    with fine_tuning.fine_tuner(values, do_train, long_rows=True) as tuner:
        train = read(values, "train_file", "train", need_answers=True) if do_train else None
        needs_rows = do_predict or (do_eval and not fine_tuning.holds_out(values, do_train))
        rows = read(values, "predict_file", "validation", do_eval) if answerable or needs_rows else []
        if not command.given(values, "eval_batch_size"):  # the original has only the other flag
            tuner.options = dataclasses.replace(tuner.options, eval_batch_size=values.predict_batch_size)

        splits = Splits(train, {"": rows} if squad.has_answers(rows) else {}, {"": rows} if do_predict else {})
        model, tests, stored_thresholds = tuner.fine_tune(QuestionAnswering, splits)
        task = cast(QuestionAnswering, model.task)
        for name, kept in stored_thresholds.items():
            origin = (
                f"as given; the model keeps {kept:g}" if command.given(values, name) else "as stored with the model"
            )
            log.info(f"The no-answer threshold is {task.null_score_diff_threshold:g}, {origin}.")
        for test in tests.values():
            write_predictions(tuner.run, task, rows, task.rankings(test.examples, test.results(model).predictions))


def read(values: flags.FlagValues, flag: str, split: str, need_answers: bool) -> list[Row]:
    if values.tfds_name and not values[flag].value:
        rows = squad.read_tfds(values.tfds_name, split, values.tfds_data_dir)
    else:
        command.require(values, flag)
        rows = squad.read_file(command.table_options(values).open(getattr(values, flag), labelled=True))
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


def write_predictions(run: RunFolder, task: QuestionAnswering, rows: list[Row], rankings: list[Ranking]) -> None:
    """Writes the original's three files, each a JSON object by question id."""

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
