"""What a linear probe on the frozen model's vectors tells: the head to use, its start, and which labels look wrong."""

import functools

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER, Weights
from bert_tf.distribute.devices import Devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.embedding.task import HeadInputs
from bert_tf.tasks.examples import Row
from bert_tf.training import holdout, linear

_FOLDS = 5
_LEAST_SKILL, _FEWEST_ROWS = 0.1, 50
_PENALTIES = {"softmax": 1 / 30, "sigmoid": 1 / 100, "identity": 1.0}
_POOLER = "encoder.pooler."


def can_start(task: SupervisedTask, start: Checkpoint) -> bool:
    """Whether the task's head is linear in one of the vectors that a probe reads."""
    reads = task.uses_pooler or (task.layers == (-1,) and not task.mix_layers)
    is_whole_text = task.head_kind == "ForSequenceClassification"
    return bool(task.link and reads and is_whole_text and start.require_config().attends_both_ways)


def kept_outputs(task: SupervisedTask, start: Checkpoint) -> np.ndarray:
    """[K]: whether each of the head's outputs starts from the model's trained one."""
    labels = task.settings().get("labels", ())
    relabelled, is_shared = start.with_labels(labels), start.label_places(labels) >= 0
    is_kept = "classifier.bias" in start.weights and task.keeps_heads(relabelled.settings, relabelled.weights)
    return is_shared if is_kept and is_shared.any() else np.full(task.answer_size, is_kept)


class Probe:
    """Runs the model over the rows once, when it is first asked."""

    def __init__(self, task: SupervisedTask, rows: list[Row], start: Checkpoint, devices: Devices, seed: int) -> None:
        self._task, self._rows, self._start, self._devices, self._seed = task, rows, start, devices, seed
        self._link = str(task.link)
        self._predictions = functools.cache(self._cross_validated)

    @functools.cached_property
    def _reading(self) -> tuple[dict[str, np.ndarray], Weights]:
        """What each head reads, [rows, H], and the weights of the poolers that were used."""
        examples, owners = self._task.probe_examples(self._rows, self._start.require_tokenizer())
        model = Model(
            HeadInputs(max_seq_length=self._task.max_seq_length), self._start, self._devices.alone(), self._seed
        )
        # A pooler that is missing, or that was not trained on the mean, starts as one that passes its input on.
        passing = 0.5 * np.eye(model.config.hidden_size)
        weights = {POOLER: passing, "mean_pooler.dense.kernel": passing} | self._start.weights
        if self._start.settings.get("mean_pooling"):
            weights |= {name.replace(_POOLER, "mean_pooler."): value for name, value in self._start.weights.items()}
        for name in weights.keys() & model.variables.keys():
            model.variables[name].assign(weights[name].astype(np.float32))
        poolers = {name: own.numpy() for name, own in model.variables.items() if "pooler." in name}
        vectors = model.run(examples, 64, "reading the rows").predictions
        firsts, counts = np.unique(owners, return_index=True, return_counts=True)[1:]
        sizes = counts[:, None].astype(np.float32)
        return {name: np.add.reduceat(own, firsts) / sizes for name, own in vectors.items()}, poolers

    @property
    def _vectors(self) -> dict[str, np.ndarray]:
        return self._reading[0]

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        """[rows, K]."""
        targets = self._task.targets(self._rows)
        if self._link == "softmax":
            return (targets[:, None] == np.arange(self._task.answer_size)).astype(np.float32)
        return targets.reshape(len(targets), -1)

    def _cross_validated(self, head: str) -> np.ndarray:
        folds = holdout.folds(self._task, self._rows, _FOLDS, self._seed)
        centred = self._vectors[head] - self._vectors[head].mean(0)
        return linear.out_of_sample(centred, self._targets, self._link, _PENALTIES[self._link], folds)

    @functools.cached_property
    def _is_checkable(self) -> np.ndarray:
        """[rows]. A probe that has not seen a class's only row cannot give that class."""
        if self._link == "softmax":
            return self._targets @ self._targets.sum(0) > 1
        return np.ones(len(self._rows), bool)

    def skill(self, head: str) -> float:
        """Out of sample: 1 if it is always right, and 0 if it is no better than one answer for all rows."""
        predictions, targets = self._predictions(head)[self._is_checkable], self._targets[self._is_checkable]
        if self._link == "softmax":
            wrong = np.mean(predictions.argmax(1) != targets.argmax(1))
            return float(1 - wrong / max(1e-9, 1 - targets.mean(0).max()))
        if self._link == "identity":  # each output counts alike, whatever its units
            predictions, targets = (own / linear.spreads(targets) for own in (predictions, targets))
        return float(1 - np.square(predictions - targets).sum() / (targets.var(0).sum() * len(targets) or 1))

    @property
    def _can_be_scored(self) -> bool:
        targets = self._targets[self._is_checkable]
        return len(targets) >= _FEWEST_ROWS and len(np.unique(targets, axis=0)) > 1

    @property
    def beats_guessing(self) -> bool:
        return self._can_be_scored and self.skill("mean") > _LEAST_SKILL

    @property
    def is_useful(self) -> bool:
        """On very few rows that cannot be measured, but nothing else would learn from so little."""
        return self.beats_guessing or not self._can_be_scored

    @property
    def prefers_mean(self) -> bool:
        return not self._can_be_scored or self.skill("mean") > self.skill("pooler") + 0.01

    def first_weights(self, task: SupervisedTask, chosen: np.ndarray) -> Weights:
        """The head's, from the chosen rows. If the rows add classes to a trained head, only those are fitted."""
        if not can_start(task, self._start):
            raise InputError(
                "--probe starts a head on a whole text's pooled or mean vector. Drop it, or drop --layers."
            )
        head = "mean_pooler" if task.settings()["mean_pooling"] else "pooler" if task.uses_pooler else "mean"
        problem = self._vectors[head][chosen], self._targets[chosen], self._link, _PENALTIES[self._link]
        if 0 < (kept := kept_outputs(task, self._start)).sum() < len(kept):
            trained = self._start.with_labels(task.settings()["labels"]).weights
            kernel, bias = linear.fit_outputs(
                (trained["classifier.kernel"], trained["classifier.bias"]), ~kept, *problem
            )
        else:
            kernel, bias = linear.fit(*problem)
        prefix = _POOLER if head == "pooler" else f"{head}."
        pooler = {name.replace(prefix, _POOLER): v for name, v in self._reading[1].items() if name.startswith(prefix)}
        return {"classifier.kernel": kernel, "classifier.bias": bias} | pooler

    def suspects(self) -> list[Row]:
        """The rows whose label a probe that never saw them disputes, the surest first."""
        predictions, targets = self._predictions("mean"), self._targets
        gaps = np.abs(predictions - targets)
        if self._link == "identity":  # in standard deviations
            scores = (gaps / np.maximum(np.sqrt(np.square(gaps).mean(0)), 1e-30)).max(1)
            disputed, outputs = scores > 2, self._task.settings().get("target_names")
            labels, suggested = (
                [dict(zip(outputs, row, strict=True)) if outputs else row[0] for row in own.tolist()]
                for own in (targets, predictions)
            )
        else:
            names = np.array(self._task.settings()["labels"], object)
            if self._link == "softmax":  # by how much the suggestion leads the label
                scores, labels = predictions.max(1) - (predictions * targets).sum(1), names[targets.argmax(1)].tolist()
                disputed, suggested = scores > 0, names[predictions.argmax(1)].tolist()
            else:
                scores, labels = gaps.max(1), [names[own >= 0.5].tolist() for own in targets]
                disputed, suggested = scores > 0.5, [names[own > 0.5].tolist() for own in predictions]
        return [
            {"row": index + 1}
            | {name: self._rows[index][name] for name in ("id", "text", "text_pair") if name in self._rows[index]}
            | {"label": labels[index], "suggested": suggested[index], "score": round(float(scores[index]), 6)}
            for index in np.argsort(-scores, kind="stable").tolist()
            if disputed[index] and self._is_checkable[index]
        ]
