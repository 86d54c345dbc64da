"""The distillation sequence: a teacher answers some text, and then `fine_tune` trains a student on those answers."""

import dataclasses
import itertools
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, invocation, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.trimming import trimmed
from bert_tf.distillation.comparison import compare
from bert_tf.distillation.soft_targets import SoftTargets
from bert_tf.distillation.teacher import Teacher
from bert_tf.distribute.devices import Devices
from bert_tf.progress import quiet
from bert_tf.tasks.base import Settings
from bert_tf.tasks.examples import Examples, Row, Splits, UnknownLabelsError
from bert_tf.tasks.supervised import LONGEST, SupervisedTask
from bert_tf.text.base import BaseTokenizer
from bert_tf.training import holdout
from bert_tf.training.choices import Choices
from bert_tf.training.fine_tuning import Outcome, fine_tune
from bert_tf.training.options import DistillationOptions
from bert_tf.training.planning import Supervision
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows

_ANSWERS = "teacher"  # a folder in the run folder
# The constants of --auto. `benchmarks.distillation` measures them only together.
_ENOUGH_ROWS, _ENOUGH_CHARACTERS = 50_000, 4_000_000  # augmentation stops at either. A guess
_MOST_COPIES = 20  # of each text, as in Tang et al. (2019)
_MOSTLY_AUGMENTED = 0.6  # of the rows, which means two copies or more of each text
_MANY_ROWS, _SHORT_ROW = 20_000, 64  # in rows and in tokens: such data trains faster in larger batches. A guess
_MOST_DEV_FRACTION, _DEV_FRACTION, _DEV_ROWS = 0.2, 0.05, (200, 1000)  # a guess


def distill(
    teacher: Teacher,
    given: Settings,
    student: Checkpoint,
    unlabelled: Iterable[Row],
    splits: Splits,
    options: DistillationOptions,
    devices: Devices,
    run: RunFolder,
    batch_size: int = 32,
    vocabulary_sample: Iterable[str] | None = None,
) -> Outcome:
    """Works like `fine_tune`, except that `splits` need not have training rows. The sample is --trim_vocabulary's."""
    if devices.cluster.workers > 1:
        raise InputError("Distillation runs on one machine. Unset TF_CONFIG.")
    if run.owns(teacher.checkpoint.name):
        raise InputError(f"The teacher lies in --output_dir={run.path}. Choose a new --output_dir.")
    if source := teacher.checkpoint.source:
        invocation.current().models["teacher"] = source
    labelled, dev = splits.train or [], splits.dev.get("")
    if dev and options.dev_fraction:
        raise InputError("--dev_fraction holds out rows in place of a dev file, but there is one. Drop either.")
    if options.calibrate and not dev and unlabelled:  # on the teacher's answers, it would become surer than the teacher
        raise InputError("--calibrate needs dev rows with true labels. Give --dev_file, or drop it.")
    teacher.set_up(given, splits)
    if options.calibrate and not teacher.task.evaluator.has_new_head:
        raise InputError("An embedding model has no probabilities to calibrate. Drop --calibrate.")
    _check_labels(teacher, labelled if teacher.targets.mixes_labels else [], training=True)
    if none := given.get("none_label"):  # dev rows may belong to no class, even if the teacher saw none such
        teacher.task = teacher.task.with_options({"none_label": none})
    _check_labels(teacher, dev or [], training=False)
    student.with_first_layers(options.num_layers).require_tokenizer()  # a fault here should not wait for the teacher
    student, shared = teacher.targets.fitted(student, teacher.checkpoint)
    if vocabulary_sample is not None:
        student = trimmed(student, vocabulary_sample, shared)

    # 1. The teacher answers each text, and augmented copies of it. A true label counts for half of its row's targets.
    texts = _texts(teacher, labelled, list(unlabelled), [*(dev or []), *splits.test.get("", [])])
    labelled = labelled if teacher.targets.mixes_labels else []
    copies = teacher.targets.copies(texts, _copies(texts) if options.augment is None else options.augment, options.seed)
    rows = [*texts, *itertools.chain(*copies)]
    log.info(f"{len(texts):,} distinct texts, {len(labelled):,} with a label, and {len(rows) - len(texts):,} copies.")
    began = time.monotonic()
    answers = teacher.soft_targets(rows, run.file(_ANSWERS), devices, batch_size)
    seconds_per_row = (time.monotonic() - began) / len(rows)
    targets = [(answer + teacher.targets.from_label(row)) / 2 for answer, row in zip(answers, labelled, strict=False)]
    targets += answers[len(labelled) :]
    rows = [row | teacher.targets.as_label(*both) for row, *both in zip(rows, answers, targets, strict=True)]

    # 2. Without a dev file, some texts are held out, and their copies are dropped.
    held = np.zeros(len(texts), bool)
    has_true_dev = bool(dev) or len(labelled) == len(texts)
    if not dev:
        candidates = labelled if has_true_dev else rows[len(labelled) : len(texts)]
        fraction = min(_MOST_DEV_FRACTION, float(np.clip(_DEV_FRACTION * len(texts), *_DEV_ROWS)) / len(texts))
        fraction = fraction if options.dev_fraction is None else options.dev_fraction
        seen = TrainedRows.of(student).contain(teacher.task, candidates)
        seen &= not seen.all()  # a score on such texts gets a caveat, and is better than none
        held[-len(candidates) :] = holdout.held_out(teacher.task, candidates, fraction, options.seed, seen)
        dev = list(itertools.compress(candidates, held[-len(candidates) :]))
        if fraction and not dev:
            log.warning("The texts are too few to hold any out, so this run has no score. For one, give a dev file.")
        if dev and not has_true_dev:
            log.info(f"The {len(dev):,} dev rows are held-out texts with the teacher's answers: a score is agreement.")
    if (target := {**shared, **given}.get("target_precision")) and not has_true_dev:
        raise InputError(
            f"--target_precision={target}{'' if given.get('target_precision') else ', which the teacher has,'} needs "
            "dev rows with true labels. Give --dev_file, or --target_precision=0 for a student that answers every text."
        )
    kept = ~np.r_[held, np.repeat(held, list(map(len, copies)))]
    splits = Splits(list(itertools.compress(rows, kept)), {"": dev} if dev else {}, splits.test)
    supervision = _FromTeacher(teacher.targets, list(itertools.compress(targets, kept)), int(kept[len(texts) :].sum()))
    supervision.seconds_after = 3 * seconds_per_row * len(dev or ())  # step 4 runs the teacher twice, and the student

    # 3. Train the student. Its last step is kept, since a few held-out rows would pick an early one by chance.
    fixed: dict[str, Any] = {"dev_fraction": None if dev else 0, "keep_best": options.keep_best}
    fixed |= {} if has_true_dev else {"calibrate": False}
    options = dataclasses.replace(options, **fixed, given=options.given | fixed.keys())
    length = min(teacher.task.max_seq_length, student.require_config().max_position_embeddings, LONGEST)
    settings = {"max_seq_length": length, **shared, **given}
    outcome = fine_tune(type(teacher.task), settings, student, splits, options, devices, run, batch_size, supervision)
    teacher.remove_other_answers(run.file(_ANSWERS))

    # 4. Compare the two.
    if dev:
        if has_true_dev and (count := TrainedRows.of(teacher.checkpoint).contain(teacher.task, dev).sum()):
            log.info(f"The teacher was trained on {count:,} of the dev rows, so only its agreement is compared.")
            has_true_dev = False
        compare(teacher, outcome.model, dev, has_true_dev, run, batch_size)
    return outcome


@dataclasses.dataclass
class _FromTeacher(Supervision):
    converter: SoftTargets
    soft_targets: list[np.ndarray]  # for each training row
    num_augmented: int
    has_true_labels = False

    def examples(
        self, task: SupervisedTask, rows: Sequence[Row], chosen: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        soft = np.concatenate(list(itertools.compress(self.soft_targets, chosen)), dtype=np.float32)
        return self.converter.student_examples(task, list(itertools.compress(rows, chosen)), soft, tokenizer)

    def schedule(self, usual: Choices, tokens_per_row: float) -> Choices:
        is_mostly_augmented = self.num_augmented > _MOSTLY_AUGMENTED * len(self.soft_targets)
        has_many_short_rows = len(self.soft_targets) >= _MANY_ROWS and tokens_per_row <= _SHORT_ROW
        return self.converter.schedule(usual, is_mostly_augmented, has_many_short_rows)


def _check_labels(teacher: Teacher, rows: list[Row], training: bool) -> None:
    try:
        with quiet():
            if rows:
                teacher.task.featurize_labelled(rows, teacher.checkpoint.require_tokenizer(), training)
    except UnknownLabelsError as error:
        hint = "If they are the teacher's under other names, list yours in its order as --labels."
        raise InputError(f"{error} {hint}") from error


def _texts(teacher: Teacher, labelled: list[Row], unlabelled: list[Row], scored: list[Row]) -> list[Row]:
    """Returns the labelled rows' texts, and then each other text once, unless it is in the dev or test set."""
    tokenizer = teacher.checkpoint.require_tokenizer()
    known, others, barred = (teacher.targets.inputs(rows, tokenizer) for rows in (labelled, unlabelled, scored))
    if not teacher.targets.mixes_labels:
        known, others = [], known + others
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
