"""Fine-tuning: the one loop, fed from a user's labelled rows."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from bert_tf import files
from bert_tf.batching.inference import Results
from bert_tf.batching.packing import Packer
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_folder import KNOWLEDGE
from bert_tf.devices import Devices
from bert_tf.errors import InputError
from bert_tf.model import Model
from bert_tf.progress import log
from bert_tf.tasks.base import SupervisedTask, Task
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.tokenizer import warn_of_unknowns
from bert_tf.training import pictures
from bert_tf.training.loop import HeldOut, train
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder


class DevSet:
    """Labelled rows to score a model on. They are tokenized once, and run once for each step of a model."""

    def __init__(
        self,
        task: SupervisedTask,
        rows: Sequence[Row],
        tokenizer: BaseTokenizer,
        batch_size: int,
        name: str = "dev",
    ) -> None:
        self.rows, self._batch_size = rows, batch_size
        self.examples = task.featurize_labelled(rows, tokenizer, training=False)
        describe(name, rows, self.examples, task, tokenizer)
        self._last: tuple[Model, int, Results] | None = None

    def results(self, model: Model) -> Results:
        if self._last is None or self._last[:2] != (model, model.step):
            self._last = model, model.step, model.run(self.examples, self._batch_size, "evaluating")
        return self._last[2]

    def evaluate(self, model: Model) -> dict[str, float]:
        assert isinstance(model.task, SupervisedTask)
        results = self.results(model)
        metrics = {"loss": sum(results.losses.values())} | model.task.metrics(self.rows, self.examples, results.readout)
        return {f"eval_{name}": value for name, value in metrics.items()}


def fine_tune(
    task: SupervisedTask,
    start: Checkpoint,
    rows: Sequence[Row],
    dev: DevSet | None,
    settings: TrainingOptions,
    devices: Devices,
    run: RunFolder,
    overwrite: bool = False,
) -> Model:
    tokenizer = start.require_tokenizer()
    examples = task.featurize_labelled(rows, tokenizer, training=True)
    describe("train", rows, examples, task, tokenizer)
    if not start.weights:
        log.warning("Training from random weights. To fine-tune a pretrained model, give --init_checkpoint.")
    if start.settings.get("knowledge") and not task.settings().get("knowledge"):
        log.warning(
            f"{start.name} was trained with facts, and this run has none. "
            f"Only classify and tag can go on with them: give its {KNOWLEDGE} as --knowledge_file."
        )
    if settings.eval_steps is None:  # after each epoch, but not so often that a tiny set does little else
        total, _ = settings.steps(len(examples))
        epoch = math.ceil(len(examples) / settings.train_batch_size)
        settings = dataclasses.replace(settings, eval_steps=epoch * math.ceil(total / epoch / 50))

    assert start.config is not None
    examples.check_segments(start.config.type_vocab_size)
    held_out = HeldOut(dev.evaluate, Packer(dev.examples, devices.pack)) if dev else None
    model = train(task, start, Packer(examples, devices.pack), settings, devices, run, held_out, overwrite)
    assert isinstance(model.task, SupervisedTask)
    if dev and not run.record.get("tuned"):  # once: a later command's dev file may be the test set
        if (tuned := model.task.tuned(dev.rows, dev.examples, dev.results(model).readout)) != model.task:
            model.task = tuned
            model.save(run.model_path)
        run.update(tuned=True)
    pictures.learning_curves(
        run.history, settings.best_metric or task.main_metric, run.result_file("learning_curves.png")
    )
    return model


def write_results(model: Model, dev_sets: Mapping[str, DevSet], run: RunFolder, **extra: float) -> None:
    """eval_results.txt and the task's reports. A dev set's key is the suffix of its metrics and files."""
    results = extra | {"global_step": model.step}
    for suffix, dev in dev_sets.items():
        results |= {name + suffix: value for name, value in dev.evaluate(model).items()}
        assert isinstance(model.task, SupervisedTask)
        for name, text in model.task.reports(dev.rows, dev.examples, dev.results(model).readout).items():
            files.write_text(run.result_file(name.replace(".", f"{suffix}.", 1)), text)
        if isinstance(model.task, Classification) and not isinstance(model.task, MultiLabel):
            counts = model.task.confusion(dev.examples, dev.results(model).readout)
            pictures.confusion_matrix(counts, model.task.labels, run.result_file(f"confusion_matrix{suffix}.png"))
    run.write_eval_results(results | {"loss": results["eval_loss"]})  # the original writes it under both names


def describe(name: str, rows: Sequence[Row], examples: Examples, task: Task, tokenizer: BaseTokenizer) -> None:
    """Logs a set's size, and what of it the model will not see."""
    if not len(examples):
        raise InputError(f"The {name} data has no usable rows. Check the file.")
    windows = f" in {len(examples):,} windows" if len(examples) != len(rows) else ""
    lengths = task.describe(examples)
    log.info(f"{name}: {len(rows):,} rows{windows}, {lengths}; {examples.num_truncated:,} cut to length.")
    ids = examples.tokens["input_ids"]
    cells = (row[field] for row in rows for field in task.fields)
    texts = (cell if isinstance(cell, str) else " ".join(cell) for cell in cells)
    warn_of_unknowns(int((ids == tokenizer.unk_id).sum()), len(ids), lambda: tokenizer.unknown_words(texts))
