"""Distills a large classifier, regressor, tagger or embedding model into a small one that gives much the same answers.

bert-tf distill --teacher=large_run --unlabelled_file=texts.txt --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from typing import cast

from absl import flags

from bert_tf import InputError
from bert_tf.checkpoints import resolving
from bert_tf.data.datasets.readers import reader_for
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.retrieval.task import PROMPT_OPTIONS
from bert_tf.training.options import DistillationOptions
from data_prep import command
from run_scripts import fine_tuning, shared_flags, trimming

_STUDENTS_OPTIONS = Classification.options() | Regression.options() | PROMPT_OPTIONS


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("teacher", None, "The trained model to learn from.", values)
    fine_tuning.define_unlabelled(values, "Texts for the teacher to label")
    fine_tuning.define_files(values, "labelled rows, if there are any, as the teacher's task reads them")
    command.define_table_options(values, "text_column", "text_pair_column", "label_column", "ignore_labels")
    left_out = ("knowledge_file", "retrain", "probe")
    fine_tuning.define_flags(values, _STUDENTS_OPTIONS, *left_out, options_class=DistillationOptions)
    for name in ("do_train", "do_eval", "do_predict"):  # it always trains, and uses each file that is given
        delattr(values, name)
    values["labels"].help = "Your names for the teacher's classes, in its order."
    values["num_layers"].help = "The student's layers: the first N, or N of an embedding teacher's own, evenly spaced."
    trimming.define_flag(values, "the student's")


def main(values: flags.FlagValues) -> None:
    command.require(values, "teacher")
    shared_flags.check_output_dir(values, training=True)
    vocabulary_sample = trimming.sample(values)
    with fine_tuning.fine_tuner(values, training=True, options_class=DistillationOptions) as tuner:
        from bert_tf.distillation.distilling import distill
        from bert_tf.distillation.teacher import Teacher, split_of

        given = command.given_options(values, _STUDENTS_OPTIONS)
        teacher = Teacher(resolving.complete(resolving.resolve(values.teacher)), given.pop("labels", ()))
        if refused := given.keys() - teacher.task.options().keys():
            raise InputError(f"A {teacher.task.name} model takes no --{refused.pop()}. Drop it.")

        reader = reader_for(teacher.task, command.table_options(values))
        paths = {name: values[f"{name}_file"].value for name in ("train", "dev", "test")}
        rows = {name: reader.read_file(split_of(path, name), name != "test") for name, path in paths.items() if path}
        dev, test = ({"": rows[name]} if name in rows else {} for name in ("dev", "test"))
        splits = Splits(rows.get("train"), dev, test)
        unlabelled = fine_tuning.read_unlabelled(values, teacher.task, bool(rows))
        student = None if tuner.names_model else teacher.own_student(tuner.options.num_layers)
        if student is None:
            tuner.choose_checkpoint(teacher.students(), [*unlabelled, *rows.get("train", ())])
        training, size = cast(DistillationOptions, tuner.options), values.predict_batch_size
        outcome = distill(
            teacher,
            given,
            student or tuner.checkpoint,
            unlabelled,
            splits,
            training,
            tuner.devices,
            tuner.run,
            size,
            vocabulary_sample,
        )
        if splits.test and teacher.task.row_format.can_predict:
            tuner.write_answers(outcome)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
