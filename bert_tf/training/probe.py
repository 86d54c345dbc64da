"""A linear probe on the frozen model's vectors, to pick the head's input, initialize the head and find bad labels."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER, Weights
from bert_tf.distribute.devices import Devices
from bert_tf.runtime.model import Model
from bert_tf.tasks import linear
from bert_tf.tasks.embedding.task import HeadInputs
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import LinearProblem, SupervisedTask
from bert_tf.training import holdout, suspects

FOLDS = 5
LEAST_SKILL = 0.1  # the share of the majority class's error that a useful probe removes. A guess
FEWEST_ROWS = 50  # with fewer, cross-validation is too noisy to tell. A guess
PENALTIES = {"softmax": 1 / 30, "sigmoid": 1 / 100, "identity": 1.0}  # of L2 regularization. Guesses
_ROWS_TO_COMPARE_HEADS = 1500  # as many folds as hold this many rows tell which vector is better. A guess
_POOLER = "encoder.pooler."


class Probe:
    """Runs the model over the rows once, when a result is first needed. It reads `other_rows` too."""

    def __init__(
        self,
        task: SupervisedTask,
        rows: Sequence[Row],
        checkpoint: Checkpoint,
        devices: Devices,
        seed: int,
        other_rows: Sequence[Row] = (),
    ) -> None:
        self._other_rows = other_rows
        self._task, self._rows, self._checkpoint, self._devices, self._seed = task, rows, checkpoint, devices, seed

    @property
    def problem(self) -> LinearProblem:
        assert self._task.linear_problem
        return self._task.linear_problem

    @property
    def _link(self) -> str:
        return self.problem.link

    @property
    def can_initialize(self) -> bool:
        """Whether the task's head is linear in one of the vectors that a probe reads."""
        problem = self._task.linear_problem
        return bool(problem and problem.vector and self._checkpoint.require_config().is_bidirectional)

    @property
    def kept_outputs(self) -> np.ndarray:
        return _kept_outputs(self._task, self._checkpoint, len(self.problem.outputs))

    @functools.cached_property
    def _reading(self) -> tuple[dict[str, np.ndarray], Weights]:
        """The vectors that each kind of head reads, [rows, H], and the weights of the poolers that made them."""
        rows = [*self._rows, *self._other_rows]
        examples, owners = self.problem.sequences(rows, self._checkpoint.require_tokenizer())
        devices = self._devices.alone().for_steps(self._checkpoint.require_config().hidden_size)
        model = Model(HeadInputs(max_seq_length=self._task.max_seq_length), self._checkpoint, devices, self._seed)
        # A pooler that is missing, or that was not trained on the mean, starts close to the identity.
        passing = 0.5 * np.eye(model.config.hidden_size)
        weights = {POOLER: passing, "mean_pooler.dense.kernel": passing} | self._checkpoint.weights
        if self._checkpoint.settings.get("mean_pooling"):
            weights |= {
                name.replace(_POOLER, "mean_pooler."): value for name, value in self._checkpoint.weights.items()
            }
        model.assign({name: weights[name].astype(np.float32) for name in weights.keys() & model.variables.keys()})
        poolers = {name: weight.numpy() for name, weight in model.variables.items() if "pooler." in name}
        vectors = model.run(examples, 64, "reading the rows").predictions
        firsts, counts = np.unique(owners, return_index=True, return_counts=True)[1:]
        sizes = counts[:, None].astype(np.float32)
        return {name: np.add.reduceat(values, firsts) / sizes for name, values in vectors.items()}, poolers

    @property
    def all_vectors(self) -> dict[str, np.ndarray]:
        """The rows' vectors, and then the other rows'."""
        return self._reading[0]

    @property
    def _vectors(self) -> dict[str, np.ndarray]:
        return {name: vectors[: len(self._rows)] for name, vectors in self.all_vectors.items()}

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        return self._targets_of(self._rows)

    def _targets_of(self, rows: Sequence[Row]) -> np.ndarray:
        """Returns [rows, K]."""
        targets = self.problem.targets(rows)
        if self._link == "softmax":
            return (targets[:, None] == np.arange(len(self.problem.outputs))).astype(np.float32)
        return targets.reshape(len(targets), -1)

    @functools.cached_property
    def _folds(self) -> np.ndarray:
        return holdout.folds(self._task, self._rows, FOLDS, self._seed)

    def _cross_validated(self, head: str, num_folds: int = FOLDS) -> np.ndarray:
        centred = self._vectors[head] - self._vectors[head].mean(0)
        return linear.out_of_sample(centred, self._targets, self._link, PENALTIES[self._link], self._folds, num_folds)

    @functools.cached_property
    def _is_checkable(self) -> np.ndarray:
        """Whether cross-validation can get each row right. It cannot if the row is the only one of its class."""
        if self._link == "softmax":
            return self._targets @ self._targets.sum(0) > 1
        return np.ones(len(self._rows), bool)

    @functools.cached_property
    def _predictions(self) -> np.ndarray:
        return self._cross_validated("mean")

    def _skill(self, predictions: np.ndarray, num_folds: int = FOLDS) -> float:
        """Returns 1 if cross-validated predictions are always right, and 0 if they are no better than a constant."""
        is_scored = self._is_checkable & (self._folds < num_folds)
        predictions, targets = predictions[is_scored], self._targets[is_scored]
        if self._link == "softmax":
            wrong = np.mean(predictions.argmax(1) != targets.argmax(1))
            return float(1 - wrong / max(1e-9, 1 - targets.mean(0).max()))
        if self._link == "identity":  # each output counts alike, whatever its units
            predictions, targets = (values / linear.spreads(targets) for values in (predictions, targets))
        return float(1 - np.square(predictions - targets).sum() / (targets.var(0).sum() * len(targets) or 1))

    @property
    def _can_be_scored(self) -> bool:
        targets = self._targets[self._is_checkable]
        return len(targets) >= FEWEST_ROWS and len(np.unique(targets, axis=0)) > 1

    def has_skill(self, least: float) -> bool:
        return self._can_be_scored and self._skill(self._predictions) > least

    @property
    def beats_guessing(self) -> bool:
        return self.has_skill(LEAST_SKILL)

    @property
    def is_useful(self) -> bool:
        """With too few rows to score it, the probe is used anyway, since fine-tuning learns even less from those."""
        return self.beats_guessing or not self._can_be_scored

    @property
    def prefers_mean(self) -> bool:
        if not self._can_be_scored:
            return True
        count = min(FOLDS, math.ceil(FOLDS * _ROWS_TO_COMPARE_HEADS / self._is_checkable.sum()))
        return self._skill(self._predictions, count) > self._skill(self._cross_validated("pooler", count), count) + 0.01

    def head_weights(self, task: SupervisedTask, rows: Sequence[Row], indices: np.ndarray) -> Weights:
        """Fits the head of the final `task` to labelled rows, which have these `indices` in `all_vectors`.

        Of a trained head, it fits only the added classes.
        """
        if not (self.can_initialize and task.linear_problem and (head := task.linear_problem.vector)):
            raise InputError(
                "--probe starts a head on a whole text's pooled or mean vector. Drop it, or drop --layers."
            )
        problem = self.all_vectors[head][indices], self._targets_of(rows), self._link, PENALTIES[self._link]
        if 0 < (kept := _kept_outputs(task, self._checkpoint, len(self.problem.outputs))).sum() < len(kept):
            trained = self._checkpoint.with_labels(self.problem.outputs).weights
            old_head = trained["classifier.kernel"], trained["classifier.bias"]
            kernel, bias = linear.fit_outputs(old_head, ~kept, *problem)
        else:
            kernel, bias = linear.fit(*problem)
        prefix = _POOLER if head == "pooler" else f"{head}."
        pooler = {name.replace(prefix, _POOLER): v for name, v in self._reading[1].items() if name.startswith(prefix)}
        return {"classifier.kernel": kernel, "classifier.bias": bias} | pooler

    def suspects(self) -> list[Row]:
        """Returns the rows whose label looks wrong. A probe that is no better than guessing suspects none."""
        if not self.beats_guessing:
            return []
        return suspects.find(self._rows, self._predictions, self._targets, self.problem, self._vectors["mean"])


def _kept_outputs(task: SupervisedTask, checkpoint: Checkpoint, count: int) -> np.ndarray:
    labels = task.settings().get("labels", ())
    is_shared = checkpoint.label_places(labels) >= 0
    is_kept = "classifier.bias" in checkpoint.weights and task.keeps_heads(checkpoint.with_labels(labels))
    return is_shared if is_kept and is_shared.any() else np.full(count, is_kept)
