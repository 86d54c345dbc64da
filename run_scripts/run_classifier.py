"""Fine-tunes a model to classify texts or pairs, or to give them a number: GLUE, or a table of your own.

bert-tf classify --init_checkpoint=google-bert/bert-base-uncased --train_file=train.csv --output_dir=run
bert-tf classify --init_checkpoint=... --task_name=MRPC --data_dir=glue/MRPC --output_dir=run
bert-tf classify --init_checkpoint=... --problem=relation --train_file=TRAIN_FILE.TXT --output_dir=run
"""

import sys
from pathlib import Path

if not __package__:  # run by path: make the checkout importable
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import dataclasses
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import InputError
from bert_tf.progress import log
from bert_tf.tasks.examples import Row
from data_prep import command
from data_prep.datasets import glue, relations
from data_prep.datasets.classifier_data import KINDS, ClassifierData
from data_prep.tables.columns import Columns
from run_scripts import shared_flags
from run_scripts.fine_tuning import Job, write_answers

if TYPE_CHECKING:
    from bert_tf.tasks.classification.whole_text import WholeTextTask
    from bert_tf.training.run_folder import RunFolder


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("train_file", None, "A CSV, TSV or JSON Lines table to train on.", values)
    flags.DEFINE_string("dev_file", None, "A table to evaluate on.", values)
    flags.DEFINE_string("test_file", None, "A table to predict for. It needs no labels.", values)
    shared_flags.define_columns(values)
    flags.DEFINE_string("label_column", None, "A table's label, or several 0/1 columns with commas between.", values)
    problems = ["classification", "regression", "multi_label", "relation"]
    flags.DEFINE_enum("problem", None, problems, "By default, told from the data.", values)
    flags.DEFINE_list("labels", None, "The labels in order. By default, those of the training data, sorted.", values)
    flags.DEFINE_string("class_weights", None, "`balanced`, or weights by label, as in spam=5,other=1.", values)
    flags.DEFINE_string("task_name", None, "A GLUE task, AX or XNLI. Not needed for your own tables.", values)
    flags.DEFINE_string("data_dir", None, "The task's folder.", values)
    flags.DEFINE_string("language", "zh", "For XNLI.", values)
    text = "For a left-to-right model: the weight of its next-token loss. By default, 0.5."
    flags.DEFINE_float("language_model_weight", None, text, 0, flag_values=values)
    shared_flags.define_knowledge(values)
    shared_flags.define_tfds(values)
    shared_flags.define_fine_tuning(values, max_seq_length=128)


def main(values: flags.FlagValues) -> None:
    job = Job(values)

    from bert_tf.prediction.predictor import predictions
    from bert_tf.training.fine_tuning import DevSet, write_results

    data = _data(values)
    possible = {"do_train": data.has("train"), "do_eval": data.has("dev"), "do_predict": data.has("test")}
    do_train, do_eval, do_predict = shared_flags.actions(values, **possible)
    start = shared_flags.start(values, job.run, do_train)

    # Every file is read before training starts, so that a fault in the last one does not waste the run.
    train_rows = data.read("train")[""] if do_train else None
    if train_rows is not None:
        task = _new_task(values, data, train_rows).for_model(start.require_config(), start.require_tokenizer())
    else:
        task = _trained_task(values, data, start)
    wants_dev = do_eval or (do_train and (values.dev_file or values.eval_steps or job.settings.chooses_best))
    dev_sets = {
        suffix: DevSet(task, rows, start.require_tokenizer(), values.eval_batch_size, f"dev{suffix}")
        for suffix, rows in (data.read("dev") if wants_dev else {}).items()
    }
    test_sets = data.read("test") if do_predict else {}

    if data.task and job.settings.chooses_best and not job.settings.best_metric:
        job.settings = dataclasses.replace(job.settings, best_metric=f"eval_{data.task.main_metric}")
    model = job.model(task, start, train_rows, dev_sets.get(""))
    if dev_sets:
        write_results(model, dev_sets, job.run)
    for suffix, rows in test_sets.items():
        answers = list(predictions(model, rows, values.predict_batch_size, rows_at_once=len(rows)))
        _write_answers(rows, answers, _named_labels(values, data), data.task, job.run, suffix)
        if data.problem == "relation":
            relations.write_answers(job.run.result_file("test_answers.txt"), rows, answers)


def _data(values: flags.FlagValues) -> ClassifierData:
    task = glue.find_task(values.task_name, language=values.language) if values.task_name else None
    return ClassifierData(
        paths={kind: getattr(values, f"{kind}_file") for kind in KINDS},
        task=task or (glue.task_of_tfds(values.tfds_name, values.language) if values.tfds_name else None),
        data_dir=values.data_dir,
        tfds_name=values.tfds_name,
        tfds_data_dir=values.tfds_data_dir or values.data_dir,
        columns=Columns(values.text_column, values.text_pair_column, values.label_column),
        problem=values.problem,
        encoding=values.encoding,
    )


def _named_labels(values: flags.FlagValues, data: ClassifierData) -> tuple[str, ...]:
    return tuple(values.labels or (data.task.labels if data.task else ()))


def _new_task(values: flags.FlagValues, data: ClassifierData, rows: list[Row]) -> "WholeTextTask":
    from bert_tf.tasks.classification.task import Classification, MultiLabel
    from bert_tf.tasks.regression.task import Regression
    from bert_tf.tasks.relation.task import Relation

    named = () if data.task else (data.columns.text, data.columns.text_pair)
    settings = {"max_seq_length": values.max_seq_length, "columns": tuple(c for c in named if c and not c.isdecimal())}
    settings |= shared_flags.task_settings(values, Regression)  # whose fields all the kinds have
    if data.problem == "regression":
        if values.class_weights or values.labels:
            raise InputError("A regression has no --labels or --class_weights. Drop them, or set --problem.")
        return Regression.from_rows(rows, **settings)
    weights: Any = values.class_weights
    if weights not in (None, "balanced"):
        try:
            weights = {k.strip(): float(v) for k, v in (item.rsplit("=", 1) for item in weights.split(","))}
        except ValueError as error:
            raise InputError(f"--class_weights is {weights!r}. Write balanced, or as in spam=5,other=1.") from error
    kind = next((kind for kind in (MultiLabel, Relation) if kind.name == data.problem), Classification)
    return kind.from_rows(rows, _named_labels(values, data), weights, **settings)


def _trained_task(values: flags.FlagValues, data: ClassifierData, start: Checkpoint) -> "WholeTextTask":
    from bert_tf.model import task_of
    from bert_tf.tasks.classification.task import Classification
    from bert_tf.tasks.classification.whole_text import WholeTextTask, stored_labels

    task = task_of(start)
    if not isinstance(task, WholeTextTask):
        raise InputError(f"{start.name} has no trained classifier, so its answers would be random. Add --do_train.")
    if data.problem not in (None, task.name):
        raise InputError(f"{start.name} was trained for {task.name}, not {data.problem}. Name another model.")
    data.problem = task.name
    if task.pairs is False and not data.task:
        data.columns = dataclasses.replace(data.columns, text_pair=data.columns.text_pair or "")
    changes = {name: v for name, v in shared_flags.task_settings(values, task).items() if name == "max_seq_length"}
    if "task" not in start.settings:  # from elsewhere, so it records no length
        changes["max_seq_length"] = min(values.max_seq_length, task.max_seq_length)
    labels = _named_labels(values, data)
    if labels and isinstance(task, Classification):
        if len(labels) == len(task.labels) and not stored_labels(start.settings):
            log.info(f"{start.name} does not name its labels. Taking them to be {', '.join(labels)}, in that order.")
            changes["labels"] = labels
        elif set(labels) != set(task.labels):
            raise InputError(
                f"{start.name} has the labels {list(task.labels)}, not {list(labels)}. Name another model."
            )
    return dataclasses.replace(task, **changes)


def _write_answers(
    rows: list[Row],
    answers: list[Row],
    labels: tuple[str, ...],
    task: glue.GlueTask | None,
    run: "RunFolder",
    suffix: str,
) -> None:
    def numbers(answer: Row) -> list[float]:
        if "value" in answer:
            return [answer["value"]]
        return [answer["scores"][label] for label in labels or answer["scores"]]

    path = run.result_file(f"test_results{suffix}.tsv")
    files.write_text(path, "".join("\t".join(f"{x:.8g}" for x in numbers(answer)) + "\n" for answer in answers))
    write_answers(answers, run.result_file(f"test_predictions{suffix}.jsonl"))
    for split in task.splits("test") if task else []:
        if split.suffix == suffix and split.submission_name:
            chosen = [answer["label" if task and task.labels else "value"] for answer in answers]
            glue.write_submission(run.result_file("submission", split.submission_name), rows, chosen)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
