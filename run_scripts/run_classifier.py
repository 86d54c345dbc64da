"""Fine-tunes a model to classify texts or pairs, or to give them a number: GLUE, or a table of your own.

bert-tf classify --train_file=train.csv --output_dir=run
bert-tf classify --labels=billing,delivery,returns --unlabelled_file=tickets.txt --output_dir=run
bert-tf classify --init_checkpoint=google-bert/bert-base-uncased --task_name=MRPC --data_dir=glue/MRPC --output_dir=run
bert-tf classify --problem=relation --train_file=TRAIN_FILE.TXT --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import dataclasses
from typing import Any

from absl import flags

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets import glue, label_descriptions, relations
from bert_tf.data.datasets.classifier_data import KINDS, PROBLEMS, ClassifierData
from bert_tf.tasks.base import task_name
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.registry import task_of, trainable
from bert_tf.training.options import CLASSIFY_OPTIONS, FineTuningOptions
from bert_tf.training.run_folder import RunFolder
from data_prep import command
from run_scripts import fine_tuning, shared_flags
from run_scripts.runtime import start_tensorflow

_TASK_OPTIONS = Classification.options() | Regression.options()


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_files(values, "a table, or a folder for each class")
    command.define_table_options(values, "text_column", "text_pair_column", "label_column", "ignore_labels")
    flags.DEFINE_enum("problem", None, PROBLEMS, "By default, inferred from the labels.", values)
    flags.DEFINE_string("task_name", None, "A GLUE task, AX or XNLI. Not needed for your tables.", values)
    flags.DEFINE_string(
        "data_dir", None, "The folder of --task_name's files, or a folder with your train, dev and test files.", values
    )
    flags.DEFINE_string("language", "zh", "The language of XNLI to use.", values)
    command.define_tfds(values)
    fine_tuning.define_flags(values, _TASK_OPTIONS)
    fine_tuning.define_unlabelled(values, "Texts with no label, to learn from and to choose to_label.csv from")
    flags.DEFINE_string(
        "label_descriptions",
        None,
        "What each class is about: a table with the columns `label` and `description`, or NAME=TEXT,NAME=TEXT.",
        values,
    )
    command.define_options(values, {name: FineTuningOptions.options()[name] for name in CLASSIFY_OPTIONS})


def main(values: flags.FlagValues) -> None:
    command.require(values, "output_dir")
    shared_flags.choose_backend(values)
    start_tensorflow()  # which TFDS would otherwise load, without our settings
    data, descriptions = _data(values), {}
    if values.label_descriptions:
        descriptions = label_descriptions.read(values.label_descriptions, values.labels or (), data.options)
    is_zero_shot = not data.has("train") and bool(values.unlabelled_file or values.label_descriptions)
    possible = {
        "do_train": data.has("train") or is_zero_shot,
        "do_eval": data.has("dev"),
        "do_predict": data.has("test"),
    }
    do_train, do_eval, do_predict = shared_flags.actions(values, **possible)
    with fine_tuning.fine_tuner(values, do_train) as tuner:
        if data.glue_task:
            tuner.options = dataclasses.replace(tuner.options, benchmark_metric=f"eval_{data.glue_task.main_metric}")

        began_as = {} if values.overwrite else tuner.run.stored_settings  # a resumed run reads its labels as it did
        if do_train and not (data.problem or data.glue_task) and began_as and task_name(began_as) in PROBLEMS:
            data.problem = task_name(began_as)

        # Reading the training table, or else the model, sets `data.problem` and `data.columns` for the other tables.
        train: list[Row] | None = None
        if do_train and is_zero_shot:
            train, data.problem, data.labels = [], data.problem or "classification", data.labels or tuple(descriptions)
        elif do_train:
            train = data.read("train")[""]
        settings = data.task_settings() if do_train else _follow_model(values, data, tuner.checkpoint)
        wants_dev = do_eval or (do_train and (values.dev_file or values.eval_steps or tuner.options.chooses_best))
        if fine_tuning.holds_out(values, do_train):
            wants_dev = values.dev_file or (data.has("dev") and not values.dev_fraction)
        splits = Splits(train, data.read("dev") if wants_dev else {}, data.read("test") if do_predict else {})

        task_class = trainable()[str(data.problem)]
        labels = tuple(values.labels or (data.glue_task.labels if data.glue_task else ()))
        if do_train:
            unlabelled = fine_tuning.read_unlabelled(values, task_class(**settings), bool(train))
            splits = splits._replace(unlabelled=unlabelled, descriptions=descriptions)
        if values.problem == "classification" and data.labels == ("0", "1"):  # two classes, even from a cross-encoder
            labels = labels or (data.labels if do_train else ())
        unused = _TASK_OPTIONS.keys() - task_class.options().keys()
        if refused := sorted(name for name in unused if values[name].value and command.given(values, name)):
            raise InputError(f"A {task_class.name} model takes no --{refused[0]}. Drop it, or set --problem.")
        outcome = tuner.fine_tune(task_class, splits, **settings, **({"labels": labels} if labels else {}))

        for suffix, rows in splits.test.items():
            _write_originals_files(rows, tuner.write_answers(outcome, suffix), labels, data, tuner.run, suffix)


def _data(values: flags.FlagValues) -> ClassifierData:
    task = glue.find_task(values.task_name, language=values.language) if values.task_name else None
    options = command.table_options(values)
    return ClassifierData(
        paths={kind: getattr(values, f"{kind}_file") for kind in KINDS},
        glue_task=task or (glue.task_of_tfds(values.tfds_name, values.language) if values.tfds_name else None),
        data_dir=values.data_dir,
        tfds_name=values.tfds_name,
        tfds_data_dir=values.tfds_data_dir or values.data_dir,
        columns=options.columns,
        problem=values.problem,
        encoding=values.encoding,
        options=options,
        labels=tuple(values.labels or ()),
    )


def _follow_model(values: flags.FlagValues, data: ClassifierData, checkpoint: Checkpoint) -> dict[str, Any]:
    """Makes `data` read its tables as the trained model needs. Returns any settings that the model lacks."""
    task = task_of(checkpoint)
    if task.name not in PROBLEMS:
        raise InputError(
            f"{checkpoint.name} has no trained classifier, so its answers would be random. Add --do_train."
        )
    if data.problem not in (None, task.name):
        raise InputError(f"{checkpoint.name} was trained for {task.name}, not {data.problem}. Name another model.")
    data.follow(task)
    is_imported = "task" not in checkpoint.settings  # so it records no length
    return {"max_seq_length": min(values.max_seq_length, task.max_seq_length)} if is_imported else {}


def _write_originals_files(
    rows: list[Row], answers: list[Row], labels: tuple[str, ...], data: ClassifierData, run: RunFolder, suffix: str
) -> None:
    """Writes the original's test_results.tsv, and the file that GLUE's or SemEval's scorer takes."""

    def numbers(answer: Row) -> list[float]:
        if "value" in answer:
            return [answer["value"]]
        if "values" in answer:
            return list(answer["values"].values())
        return [answer["scores"][label] for label in labels or answer["scores"]]

    lines = ("\t".join(f"{x:.8g}" for x in numbers(answer)) + "\n" for answer in answers)
    run.write_result(f"test_results{suffix}.tsv", "".join(lines))
    for split in data.glue_task.splits("test") if data.glue_task else []:
        if split.suffix == suffix and split.submission_name:
            chosen = [answer["label" if split.task.labels else "value"] for answer in answers]
            glue.write_submission(run.result_file(f"submission/{split.submission_name}"), rows, chosen)
    if data.problem == "relation":
        relations.write_answers(run.result_file("test_answers.txt"), rows, answers)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
