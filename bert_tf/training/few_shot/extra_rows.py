"""Adds training rows that nobody labelled: one for each class's name, and pseudo-labelled texts (self-training)."""

import dataclasses
import functools
import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bert_tf import InputError, files, log
from bert_tf.distribute.devices import Devices
from bert_tf.tasks import linear
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup, text_key
from bert_tf.training import auto, holdout
from bert_tf.training.choices import Choices
from bert_tf.training.few_shot import label_names, propagation, to_label
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import FEWEST_ROWS, FOLDS, LEAST_SKILL, PENALTIES, Probe
from bert_tf.training.run_folder import RunFolder

_MOST_UNLABELLED = 20_000  # finding the neighbours takes time that grows with the square of this
_NEIGHBOURS = 40  # for choosing the rows to label. Label spreading uses fewer
_FEW_ROWS = 10  # labelled rows per class. Up to this many, names and self-training are used unless they do harm
_MANY_ROWS = 50  # labelled rows per class. From this many, self-training is off. A guess
_TEXTS_PER_CLASS = 5  # with fewer unlabelled texts, a text's neighbours are of other classes. A guess
_SURE_SHARE = 0.75  # of each class's guesses are trained on. The rest hold most errors, and the texts of no class
_MOST_REPEATS = 5  # of a labelled row in an epoch, so that the pseudo-labels do not drown it
_STEPS = 300  # of self-training. The head starts from a probe on the same rows, so the encoder needs few
_STORED, _FORMAT_VERSION = ".pseudo_labels.json", 1  # in the run folder


class Added(NamedTuple):
    rows: list[Row]  # with their labels
    indices: np.ndarray  # their places among the probe's vectors


def unlabelled_rows(splits: Splits, seed: int) -> list[Row]:
    """Returns each unlabelled text once, unless it is blank, labelled already, or going to be scored."""
    fields = ("text", "text_pair") if any(row.get("text_pair") for row in splits.train or ()) else ("text",)
    if not splits.train and any(row.get("text_pair") for row in splits.unlabelled):
        raise InputError(
            "The unlabelled rows are pairs, but a class name can stand in only for a single text. Join the two columns "
            "into one, or give --text_pair_column= to read only the first."
        )
    others = [*(splits.train or ()), *(row for rows in (*splits.dev.values(), *splits.test.values()) for row in rows)]
    taken = {text_key(row, fields) for row in others if row.get("label") is not None} if splits.unlabelled else set()
    distinct: dict[str, Row] = {}
    for row in splits.unlabelled:
        if str(row.get("text") or "").strip() and (key := text_key(row, fields)) not in taken:
            distinct.setdefault(key, {name: row[name] for name in ("id", *fields) if name in row})
    if not (rows := list(distinct.values())) and splits.unlabelled:
        raise InputError("Every unlabelled text is blank or among the labelled rows. Give other texts, or none.")
    if left_out := len(splits.unlabelled) - len(rows):
        log.info(f"Left out {left_out:,} unlabelled texts that are blank, repeated, or among the labelled rows.")
    if len(rows) > _MOST_UNLABELLED:
        log.info(f"Using a random {_MOST_UNLABELLED:,} of the {len(rows):,} unlabelled texts.")
        return random.Random(seed).sample(rows, _MOST_UNLABELLED)
    return rows


class ExtraRows:
    """Builds the run's probe, which reads the labelled rows, then the unlabelled ones, and last the names."""

    def __init__(self, task: SupervisedTask, setup: TrainingSetup, devices: Devices, seed: int) -> None:
        problem = task.linear_problem
        self._task, self._setup, self._seed = task, setup, seed
        self.labels = problem.outputs if problem and problem.link == "softmax" else ()
        if not self.labels and (setup.unlabelled or setup.descriptions):
            raise InputError(
                f"--unlabelled_file and --label_descriptions are for texts that have one class each, not for "
                f"{task.name}. Drop them. To teach a smaller model from unlabelled text, use `distill`."
            )
        self._named = problem.named_classes if problem else ()
        if setup.descriptions and not self._named:
            raise InputError("--label_descriptions stand in for single texts, but the rows are pairs. Drop it.")
        self._texts = label_names.class_texts(self.labels, self._named, setup.descriptions)
        name_rows = [{"text": text, "label": label} for label, text in self._texts.items()]
        if not setup.rows and (nameless := [label for label in self._named if label not in self._texts]):
            raise InputError(
                f"There are no labelled rows, and the names {nameless[:10]} do not say what their classes are about. "
                "Give names that do, or --label_descriptions, or a --train_file."
            )
        self.probe = Probe(task, setup.rows, setup.checkpoint, devices, seed, [*setup.unlabelled, *name_rows])
        self._rows = [*setup.rows, *setup.unlabelled, *name_rows]
        self.labelled, self.unlabelled, self._names = np.split(
            np.arange(len(self._rows)), np.cumsum([len(setup.rows), len(setup.unlabelled)])
        )

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        return propagation.directions(self.probe.all_vectors["mean"])

    @functools.cached_property
    def neighbours(self) -> propagation.Neighbours:
        """Among the texts. A name is no text's neighbour, since it is not written as they are."""
        return propagation.nearest(self.vectors[: len(self._rows) - len(self._names)], _NEIGHBOURS)

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        """One-hot, and zeros for an unlabelled row."""
        targets = np.zeros((len(self._rows), len(self.labels)), np.float32)
        known = np.r_[self.labelled, self._names]
        targets[known, self.probe.problem.targets([self._rows[index] for index in known])] = 1
        return targets

    def guesses(self, labelled: np.ndarray, with_names: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns each text's class probabilities from these labelled rows: a linear probe's, and after spreading."""
        known, texts = np.r_[labelled, self._names[: len(self._names) * with_names]], len(self.neighbours.indices)
        kernel, bias = linear.fit(self.vectors[known], self._targets[known], "softmax", PENALTIES["softmax"])
        first = special.softmax(self.vectors[:texts] @ kernel + bias, 1) * self._targets[known].any(0)
        targets = self._targets[:texts] * np.isin(np.arange(texts), labelled)[:, None]
        return first, propagation.propagate(self.vectors[:texts], self.neighbours, targets, first)

    def most_worth_labelling(self, options: FineTuningOptions) -> list[Row]:
        guesses = self.guesses(self.labelled, options.use_label_names)[options.self_training]
        vectors = self.vectors[: len(guesses)]
        picks = to_label.choose(vectors, self.neighbours, guesses, self.labelled, options.num_to_label)
        return [self._rows[index] for index in picks]

    # What --auto chooses.

    def choices(self, options: FineTuningOptions) -> Choices:
        if not self.labels or not self._setup.checkpoint.weights:
            return {}
        with_names = options.use_label_names if "use_label_names" in options.given else self._names_help()
        self_trains = options.self_training if "self_training" in options.given else self._spreading_helps(with_names)
        return {
            name: True for name, is_on in (("use_label_names", with_names), ("self_training", self_trains)) if is_on
        }

    def _names_help(self) -> bool:
        """Whether to train on the names: if classes have few rows, and matching rows to names beats chance."""
        counts = Counter(labels[0] for labels in self._task.labels_in(self._setup.rows))
        if not self._texts or any(label not in counts for label in self._texts):
            return bool(self._texts)
        if len(self._texts) < 2 or np.median([counts[label] for label in self._texts]) > _FEW_ROWS:
            return False
        truths = self._targets[self.labelled] @ self._targets[self._names].T  # [rows, names]
        names = self.vectors[self._names] - self.vectors[self._names].mean(0)
        nearest = (self.vectors[self.labelled] @ linear.unit(names).T).argmax(1)
        recall = np.mean([np.mean(nearest[is_true > 0] == name) for name, is_true in enumerate(truths.T)])
        if not (helps := recall > 1 - (1 - LEAST_SKILL) * (1 - 1 / len(names))):
            log.info(
                f"The class names are not trained on: alone, they get only {recall:.0%} of the labelled rows right."
            )
        return bool(helps)

    def _spreading_helps(self, with_names: bool) -> bool:
        """Whether to self-train. With few rows it must not clearly hurt in cross-validation; with more, help."""
        rows_per_class = len(self.labelled) / len(self.labels)
        if not len(self.unlabelled):
            return False
        if len(self.unlabelled) < _TEXTS_PER_CLASS * len(self.labels) or rows_per_class >= _MANY_ROWS:
            reason = "labelled rows teach more" if rows_per_class >= _MANY_ROWS else "unlabelled texts are too few"
            log.info(f"There is no self-training, since the {reason}.")
            return False
        if len(self.labelled) < FEWEST_ROWS:
            return True
        log.info("Cross-validating self-training on the labelled rows.")
        folds = holdout.folds(self._task, self._setup.rows, FOLDS, self._seed)
        is_right = np.zeros((2, len(folds)))  # without spreading, and with it
        for held in (self.labelled[folds == fold] for fold in np.unique(folds) if folds.max()):
            guesses = self.guesses(np.setdiff1d(self.labelled, held), with_names)
            is_right[:, held] = [self._targets[held, guess[held].argmax(1)] for guess in guesses]
        gains = is_right[1] - is_right[0]
        standard_error = gains.std() / math.sqrt(len(gains))
        helps = gains.mean() >= -2 * standard_error if rows_per_class <= _FEW_ROWS else gains.mean() > standard_error
        log.info(
            f"A linear probe gets {is_right[0].mean():.1%} of them right, and {is_right[1].mean():.1%} with the "
            f"unlabelled texts, so there is {'' if helps else 'no '}self-training."
        )
        return bool(helps)

    def schedule(self, suggestions: Choices, tokens_per_row: float) -> Choices:
        """Self-training takes fewer epochs than as many labelled rows would."""
        usual = auto.schedule(dataclasses.replace(self._setup, rows=self._setup.texts), suggestions, tokens_per_row)
        epochs = round(_STEPS * usual["train_batch_size"] / (_SURE_SHARE * len(self.unlabelled) + len(self.labelled)))
        return usual | {"num_train_epochs": min(usual["num_train_epochs"], max(1, epochs))}

    def check(self, options: FineTuningOptions) -> None:
        if (options.use_label_names or options.self_training) and not self.labels:
            raise InputError(f"A {self._task.name} model takes no --use_label_names or --self_training. Drop them.")
        if options.self_training and not len(self.unlabelled):
            raise InputError("--self_training needs texts to label. Give --unlabelled_file.")
        if self._setup.rows:
            return
        if not options.use_label_names:
            raise InputError(
                "There are no labelled rows. Give --train_file, or a pretrained model and --use_label_names."
            )
        if "pooling" not in self._setup.checkpoint.settings:
            log.warning(
                f"{self._setup.checkpoint.name} is not a sentence encoder, so its vectors may match texts to class "
                "names poorly. Without --init_checkpoint, one is chosen."
            )

    # The rows.

    def added(self, options: FineTuningOptions, chosen: np.ndarray, run: RunFolder) -> Added:
        """Returns the rows to train on besides the `chosen` labelled ones. No other row's label has a part in them."""
        indices = self._names[: len(self._names) * options.use_label_names]
        rows = [self._rows[index] for index in indices]
        if not options.self_training:
            return Added(rows, indices)
        classes = self._kept_pseudo_labels(options, chosen, run)
        guessed = {
            index: number for index, number in zip(self.unlabelled.tolist(), classes, strict=True) if number >= 0
        }
        repeats = min(_MOST_REPEATS, len(guessed) // max(1, 2 * int(chosen.sum())))
        again = np.tile(self.labelled[chosen], max(0, repeats - 1))
        log.info(f"Self-training on the {len(guessed):,} unlabelled texts whose class is surest.")
        rows += [self._rows[index] | {"label": self.labels[number]} for index, number in guessed.items()]
        return Added(rows + [self._rows[index] for index in again], np.r_[indices, list(guessed), again].astype(int))

    def _kept_pseudo_labels(self, options: FineTuningOptions, chosen: np.ndarray, run: RunFolder) -> Sequence[int]:
        """A resumed run needs the same rows, but on another processor a close guess could come out otherwise."""
        path, is_resumed = run.file(_STORED), run.has_model and not options.overwrite
        if is_resumed and files.exists(path):
            files.check_version(stored := files.read_json(path), _FORMAT_VERSION, path)
            if len(stored["classes"]) == len(self.unlabelled) and max(stored["classes"]) < len(self.labels):
                return list(stored["classes"])
        classes = self._pseudo_labels(chosen, options.use_label_names)
        if not is_resumed:
            files.write_json(path, {"format_version": _FORMAT_VERSION, "classes": classes})
        return classes

    def _pseudo_labels(self, chosen: np.ndarray, with_names: bool) -> Sequence[int]:
        """Returns a class for each unlabelled text, or -1 where the guess is too unsure."""
        probabilities = self.guesses(self.labelled[chosen], with_names)[1][self.unlabelled]
        classes, confidences = probabilities.argmax(1), probabilities.max(1)
        for number in np.unique(classes):
            members = np.flatnonzero(classes == number)
            surest_first = members[np.argsort(-confidences[members], kind="stable")]
            classes[surest_first[math.ceil(_SURE_SHARE * len(members)) :]] = -1
        return classes.tolist()
