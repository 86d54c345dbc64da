"""Distillation: a teacher answers some text, and then the one fine-tuning sequence trains a student on that."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distillation import augmenting
from bert_tf.distillation.comparison import compare
from bert_tf.distillation.teacher import Teacher
from bert_tf.distribute.devices import Devices
from bert_tf.progress import quiet
from bert_tf.tasks.base import Settings
from bert_tf.tasks.distillation.task import Lesson
from bert_tf.tasks.examples import Row, Splits
from bert_tf.training import holdout
from bert_tf.training.fine_tuning import Outcome, fine_tune
from bert_tf.training.options import DistillationOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows

_ANSWERS = "teacher"  # in the run folder
_LONGEST = 512
_ENOUGH_ROWS, _ENOUGH_CHARACTERS, _MOST_COPIES = 50_000, 4_000_000, 20


def distill(
    teacher: Teacher,
    given: Settings,
    start: Checkpoint,
    unlabelled: Iterable[Row],
    splits: Splits,
    options: DistillationOptions,
    devices: Devices,
    run: RunFolder,
    batch_size: int = 32,
) -> Outcome:
    """As `fine_tune`, but `splits` need have no training rows."""
    if devices.cluster.workers > 1:
        raise InputError("Distillation runs on one machine. Unset TF_CONFIG.")
    if run.owns(teacher.checkpoint.name):
        raise InputError(f"The teacher lies in --output_dir={run.path}. Choose a new --output_dir.")
    labelled, dev = splits.train or [], splits.dev.get("")
    if dev and options.dev_fraction:
        raise InputError("--dev_fraction holds out rows in place of a dev file, but there is one. Drop either.")
    if options.calibrate and not dev and unlabelled:  # by the teacher's answers, it would become surer than the teacher
        raise InputError("--calibrate needs dev rows with true labels. Give --dev_file, or drop it.")
    _check_labels(teacher, labelled, dev or [])
    start.with_first_blocks(options.num_layers).require_tokenizer()  # a fault here should not wait for the teacher

    # 1. The teacher answers each text, and changed copies of it.
    texts = _texts(teacher, labelled, list(unlabelled), [*(dev or []), *splits.test.get("", [])])
    copies = augmenting.copies(texts, _copies(texts) if options.augment is None else options.augment, options.seed)
    rows = [*texts, *itertools.chain(*copies)]
    log.info(f"{len(texts):,} distinct texts, {len(labelled):,} with a label, and {len(rows) - len(texts):,} copies.")
    lessons = teacher.lessons(rows, run.file(_ANSWERS), devices, batch_size)
    taught = [row | teacher.student.answer(teacher.task, own) for row, own in zip(rows, lessons, strict=True)]
    for index, row in enumerate(labelled):
        lessons[index] = (lessons[index] + teacher.student.truth(teacher.task, row)) / 2

    # 2. Without dev rows, some texts are held out, and their copies are dropped.
    held = np.zeros(len(texts), bool)
    has_true_dev = bool(dev) or len(labelled) == len(texts)
    if not dev:
        fraction = min(0.2, float(np.clip(0.05 * len(texts), 200, 1000)) / len(texts))
        fraction = fraction if options.dev_fraction is None else options.dev_fraction
        candidates = labelled if has_true_dev else taught[len(labelled) : len(texts)]
        seen = TrainedRows.of(start).contain(teacher.task, candidates)
        held[len(texts) - len(candidates) :] = holdout.held_out(teacher.task, candidates, fraction, options.seed, seen)
        dev = list(itertools.compress(candidates, held[len(texts) - len(candidates) :]))
        if dev and not has_true_dev:
            log.info(f"The {len(dev):,} dev rows are held-out texts with the teacher's answers: a score is agreement.")
    kept = ~np.r_[held, np.repeat(held, list(map(len, copies)))]
    train = [
        taught[index] | {"lesson": Lesson(lessons[index], index >= len(texts))}
        for index in np.flatnonzero(kept).tolist()
    ]

    # 3. The last step is kept, since a few held-out rows would pick an early one by chance.
    fixed: dict[str, Any] = {"dev_fraction": None if dev else 0, "keep_best": options.keep_best}
    fixed |= {} if has_true_dev else {"calibrate": False}
    options = dataclasses.replace(options, **fixed, given=options.given | fixed.keys())
    length = min(teacher.task.max_seq_length, start.require_config().max_position_embeddings, _LONGEST)
    settings = {"max_seq_length": length, **teacher.student.like(teacher.task), **given}
    splits = Splits(train, {"": dev} if dev else {}, splits.test)
    outcome = fine_tune(teacher.student, settings, start, splits, options, devices, run, batch_size)
    teacher.remove_other_answers(run.file(_ANSWERS))
    if dev:
        if has_true_dev and (count := TrainedRows.of(teacher.checkpoint).contain(teacher.task, dev).sum()):
            log.info(f"The teacher was trained on {count:,} of the dev rows, so only its agreement is compared.")
            has_true_dev = False
        compare(teacher, outcome.model, dev, has_true_dev, run, batch_size)
    return outcome


def _check_labels(teacher: Teacher, train: list[Row], dev: list[Row]) -> None:
    for rows in filter(None, (train, dev)):
        try:
            with quiet():
                teacher.task.featurize_labelled(rows, teacher.checkpoint.require_tokenizer(), training=rows is train)
        except InputError as error:
            is_naming = "Its labels are" in str(error) or "Its tags are" in str(error)
            hint = " If they are the teacher's under other names, list yours in its order as --labels." * is_naming
            raise InputError(f"{error}{hint}") from error


def _texts(teacher: Teacher, labelled: list[Row], unlabelled: list[Row], scored: list[Row]) -> list[Row]:
    """What to ask about: the labelled rows' texts, and then each other text once, unless it is to be scored."""
    tokenizer = teacher.checkpoint.require_tokenizer()
    known, others, barred = (
        teacher.student.questions(teacher.task, rows, tokenizer) for rows in (labelled, unlabelled, scored)
    )
    new = {_content(row): row for row in others if _content(row).strip()}
    if leaked := new.keys() & set(map(_content, barred)):
        log.info(f"Left out {len(leaked):,} unlabelled texts that are among the dev or test rows.")
    seen = leaked | set(map(_content, known))
    if not (texts := known + [row for key, row in new.items() if key not in seen]):
        raise InputError("There is no text to learn from. Give --unlabelled_file, --train_file or both.")
    return texts


def _content(row: Row) -> str:
    return "\n".join([row.get("text", ""), row.get("text_pair", ""), " ".join(row.get("words", ()))]).casefold()


def _copies(texts: Sequence[Row]) -> int:
    characters = sum(len(_content(row)) for row in texts)
    wanted = min(_ENOUGH_ROWS / len(texts), _ENOUGH_CHARACTERS / characters)
    if count := min(_MOST_COPIES, max(0, round(wanted) - 1)):
        log.info(f"Text is scarce, so it is --augment={count}.")
    return count
