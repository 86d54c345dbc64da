"""The training loop: an eager loop that logs, evaluates and saves, around the compiled steps of step.py."""

import collections
import contextlib
import dataclasses
import math
import time
import zlib
from collections.abc import Callable
from typing import Any

from bert_tf import InputError, log
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.sources import BatchSource, explained_errors
from bert_tf.distribute.devices import Devices
from bert_tf.interrupts import Stopped, StopRequest, handled_by
from bert_tf.modeling.config import BertConfig
from bert_tf.options import fixed_for_run
from bert_tf.progress import Progress, format_duration, quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import Task
from bert_tf.tasks.metrics import is_error
from bert_tf.text.vocabulary import fingerprint
from bert_tf.training import provenance, shortening, utilization
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import TRAINING_DATA, RunFolder
from bert_tf.training.step import Step
from bert_tf.training.time_limit import OtherWork, TimeLimit

InitialWeights = Callable[[Model], Weights]
_SECONDS_PER_CALL = 1.0  # of the compiled loop, during which the progress line and Ctrl-C must wait


@dataclasses.dataclass(frozen=True)
class HeldOut:
    evaluate: Callable[[Model], dict[str, float]]
    source: BatchSource
    main_metric: str = "loss"  # picks the best step, unless --best_metric names another
    eval_on_start: bool = False  # also evaluate step 0, so that the starting model can be the best


def train(
    task: Task,
    checkpoint: Checkpoint,
    source: BatchSource,
    options: TrainingOptions,
    devices: Devices,
    run: RunFolder,
    held_out: HeldOut | None = None,
    initial_weights: InitialWeights = lambda model: {},
    saved_config: BertConfig | None = None,
    other_work: OtherWork = OtherWork(),  # noqa: B008
    **also_fixed: Any,
) -> Model:
    """Trains to the last step, and returns the model. A stopped run resumes, and a new one starts from `checkpoint`.

    `initial_weights` computes weights that replace some of the checkpoint's. A resumed run does not check them.
    `saved_config` replaces the config in the final model's folder. `also_fixed` are settings that resuming must match.
    `other_work` is what --time_limit must leave room for.
    """
    total, _ = options.steps(source.size)
    if options.dropout is not None:
        checkpoint = checkpoint.with_dropout(options.dropout)
    if options.chooses_best:
        if not held_out:
            raise InputError("Keeping the best model and stopping early need data to evaluate on. Give some.")
        options = dataclasses.replace(options, best_metric=options.best_metric or held_out.main_metric)
    if checkpoint.weights and run.owns(checkpoint.name):
        raise InputError(
            f"--init_checkpoint lies in --output_dir={run.path}, where training would replace it. To go on with "
            "that run, repeat its command with more steps; to start another from it, choose a new --output_dir."
        )
    fixed = fixed_for_run(task, task.settings()) | dataclasses.asdict(checkpoint.require_config()) | also_fixed
    with devices.explained_errors():  # making a weight is a step that all the workers take together
        _check_workers_agree(devices, fixed)
        # Built before the folder is changed, in case the checkpoint is wrong.
        model = Model.to_train(task, checkpoint, devices, options.seed, options.recompute)
    fixed |= fixed_for_run(options, vars(options))
    shortened = shortening.for_run(options, total, model.config, run)
    limit = TimeLimit(options, total, run, other_work)
    options = dataclasses.replace(options, **shortened | limit.choices)  # what a run chose for itself
    total, _ = options.steps(source.size)
    data = {TRAINING_DATA: source.fingerprint(), "--init_checkpoint": checkpoint.fingerprint()}
    if checkpoint.tokenizer:
        fixed["do_lower_case"] = checkpoint.tokenizer.do_lower_case
        data["the vocabulary"] = fingerprint(checkpoint.tokenizer.vocabulary)
    if held_out and options.best_metric:
        data["the evaluation data"] = held_out.source.fingerprint()  # scores on two sets cannot be compared
        is_unchecked = "best_metric" in options.given and (options.overwrite or not run.has_model)
        if is_unchecked and options.best_metric not in (names := held_out.evaluate(model)):
            raise InputError(f"--best_metric is {options.best_metric!r}. Choose one of {', '.join(names)}.")
    with devices.explained_errors(), explained_errors(source), contextlib.ExitStack() as stack:
        _check_workers_agree(devices, fixed, data, total, shortened, options.time_limit)
        if devices.cluster.is_chief:
            stack.enter_context(run.claimed(fixed, data, options.overwrite))
        if any(devices.gather(devices.cluster.is_chief and run.is_complete(total))):
            log.info(f"The run in {run.path} is complete. Ask for more steps or epochs to go on with it.")
            devices.cluster.leave_to_chief()
            return Model.trained(resolving.resolve(run.model_path), devices)

        run.record |= {shortening.RECORD_KEY: shortened} if shortened else {}
        key = data[TRAINING_DATA]
        run.record["index"] = {key: source.index(run.record.get("index", {}).get(key))}
        step = Step(model, source, options)
        limit.measure(model, step)
        _resume(model, step, run, total)
        run.record.setdefault(provenance.RECORD_KEY, []).append(provenance.entry(checkpoint, model.step))
        if not model.step:
            model.assign(initial_weights(model))
        options = limit.plan(model, options)
        step, total = step.with_options(options), options.steps(source.size)[0]

        size = sum(math.prod(variable.shape) for variable in step.optimizer.variables.values())
        log.info(
            f"Training {size:,} parameters for {total:,} steps of {options.train_batch_size} on {step.update.devices}."
        )
        started = time.monotonic()
        _Loop(model, step, options, run, held_out, limit).run_to(total)
        limit.log_choices()
        if not _restore_best(model, run, options.best_metric):
            model = starting_model(task, checkpoint, devices, options.seed, initial_weights)
        final = model
        if saved_config and saved_config != model.config:
            with quiet():
                checkpoint = dataclasses.replace(model.as_checkpoint(), config=saved_config)
                final = Model.trained(checkpoint, model.devices, model.task)
        run.save_final_model(final)
    log.info(f"Trained in {format_duration(time.monotonic() - started)}. The model is in {run.model_path}.")
    return model


def starting_model(task: Task, init: Checkpoint, devices: Devices, seed: int, initial_weights: InitialWeights) -> Model:
    """Rebuilds the model of step 0, of which a run keeps no checkpoint."""
    with quiet():
        model = Model.to_train(task, init, devices.alone(), seed)
    model.assign(initial_weights(model))
    return model


def _ranked(run: RunFolder, metric: str | None) -> list[dict[str, Any]]:
    """Returns the run's evaluations, best first; the earliest wins a tie. Returns none without a metric."""
    if not metric:
        return []
    evaluations = (row for row in run.history if row["split"] == "eval")
    return sorted(evaluations, key=lambda row: row[metric], reverse=not is_error(metric))


def _restore_best(model: Model, run: RunFolder, metric: str | None) -> bool:
    """Gives the model the weights of the best step that can still be read. Returns False if that is step 0."""
    if not metric:
        return True
    ranked = _ranked(run, metric)
    last = next((row for row in ranked if row["step"] == model.step), None)
    for row in ranked:
        scores = f"{row[metric]:.4f}" + (f", against {last[metric]:.4f} at the end" if last and row is not last else "")
        if not row["step"]:
            log.warning(f"No step beat the starting model's {metric} ({scores}), so the result is the starting model.")
            return False
        try:
            if row is not last:
                run.restore_step(model, row["step"])
        except InputError as error:
            if row is ranked[0]:
                log.warning(f"Step {row['step']} was the best, but its checkpoint is lost. {error}")
            continue
        among = "" if row is ranked[0] else " of those that are left"
        log.info(f"Keeping the model of step {row['step']}, which had the best {metric}{among} ({scores}).")
        break
    return True


def _check_workers_agree(devices: Devices, *facts: object) -> None:
    if len(set(devices.gather(zlib.crc32(repr(facts).encode())))) > 1:
        raise InputError("The workers differ in their flags, data or model. Run the same command on every one.")


def _resume(model: Model, step: Step, run: RunFolder, total: int) -> None:
    """The chief chooses the checkpoint, and the other workers read the same one."""
    if model.devices.cluster.is_chief:
        run.resume(model, step.optimizer)
    first = max(model.devices.gather(model.step))
    if first > total:
        raise InputError(f"{run.path} is at step {first}, past the {total} asked for. Ask for more, or --overwrite.")
    if first != model.step:
        if first not in resolving.saved_steps(run.path):
            raise InputError(f"This worker does not see the chief's {run.path}. Use a folder that all of them share.")
        run.restore_step(model, first, step.optimizer)
    if first:
        log.info(f"Resuming at step {first}.")


class _Loop:
    def __init__(
        self,
        model: Model,
        step: Step,
        options: TrainingOptions,
        run: RunFolder,
        held_out: HeldOut | None,
        limit: TimeLimit,
    ) -> None:
        self.limit = limit
        self.model, self.step, self.options, self.run, self.held_out = model, step, options, run, held_out
        self.steps_per_call, self.saved_step, self.stop_request = 1, model.step, StopRequest()
        self.progress: Progress | None = None
        self.totals: collections.Counter[str] = collections.Counter()  # since the last row of metrics

    def run_to(self, total: int) -> None:
        model, options, cluster = self.model, self.options, self.model.devices.cluster
        if cluster.is_chief:
            self.run.begin(model.step, total)
        with handled_by(self.stop_request):
            if cluster.is_chief and self._evaluation_is_due(total):
                self._evaluate()  # at step 0, or if the last run was stopped during an evaluation
            while True:
                planned = self._next_stop(total) if cluster.is_chief else 0
                stop = max(model.devices.gather(planned))
                signal = max(model.devices.gather(self.stop_request.signal_number))
                if signal or stop == model.step:
                    break
                self.totals.update(self._advance(stop))
                if cluster.is_chief:
                    self._log_evaluate_save(total)
                total = self._revised(total)
            if signal:
                if cluster.is_chief and model.step != self.saved_step:
                    self._save()
                model.devices.gather(0)  # wait, since a worker that exits could crash the saving chief
                message = f"Stopped at step {model.step}. The same command, without --overwrite, goes on from there."
                raise Stopped(message, signal)
        cluster.leave_to_chief()

        if model.step < total:
            log.info(f"Stopping early at step {model.step}: {options.best_metric} no longer improves.")

    def _revised(self, total: int) -> int:
        """Returns the total steps, which the chief may have revised to keep to the time limit."""
        step, is_chief = self.model.step, self.model.devices.cluster.is_chief
        wanted = self.limit.revised_total(step, total, self.step.schedule.warmup_steps) if is_chief else 0
        if self.limit.must_plan and (revised := max(self.model.devices.gather(wanted))) != total:
            self.options = self.limit.revise(self.options, step, revised, is_chief)
            self.step, self.progress = self.step.with_options(self.options), None
            return revised
        return total

    def _intervals(self, total: int) -> tuple[int, int, int]:
        """The steps between rows of metrics, between evaluations and between checkpoints."""
        saves = self.options.save_checkpoints_steps
        return min(max(1, total // 50), 100), self.options.eval_steps or saves, saves

    def _next_stop(self, total: int) -> int:
        """Returns the step at which the compiled loop should return: the current step if training is over."""
        step = self.model.step
        if self._out_of_patience():
            return step
        return min(total, step + self.steps_per_call, *((step // n + 1) * n for n in self._intervals(total)))

    def _log_evaluate_save(self, total: int) -> None:
        step = self.model.step
        logs, _, saves = (step % n == 0 or step == total for n in self._intervals(total))
        metrics = self._mean_metrics()
        # Started after the first call, whose compilation says nothing about the time left.
        self.progress = self.progress or Progress("training", total, step)
        speed = f"{metrics['tokens_per_second']:,.0f} tokens/s"
        speed += f"  {share:.0%} of peak" if (share := metrics.get("model_flops_utilization")) else ""
        self.progress.update(step, f"step {step:,}/{total:,}  loss {metrics['loss']:.3f}  {speed}")
        if logs:
            self.run.add_metrics(step, "train", metrics)
            self.totals.clear()
        if self._evaluation_is_due(total):
            self._evaluate()
        if saves or self._best_step() == step or self._out_of_patience():
            self._save()

    def _save(self) -> None:
        self.run.save_checkpoint(self.model, self.step.optimizer, also_keep=self._best_step())
        self.saved_step = self.model.step

    def _advance(self, stop: int) -> dict[str, float]:
        """Calls the compiled loop once, and sizes the next call."""
        first, started = self.model.step, time.monotonic()
        report = self.step.run_to(stop)
        if report.pop("diverged"):
            saved = resolving.saved_steps(self.run.path)
            raise InputError(
                f"The loss or its gradient is not finite at step {self.model.step}, so training stopped. "
                + (f"The last good checkpoint is {saved[max(saved)]}. " if saved else "")
                + "Try a lower --learning_rate, a longer warm-up or --dtype=float32."
            )
        seconds = time.monotonic() - started
        fitting = round(_SECONDS_PER_CALL * (stop - first) / seconds)
        self.steps_per_call = max(1, min(fitting, self.options.iterations_per_loop))
        return report | {"steps": stop - first, "seconds": seconds}

    def _mean_metrics(self) -> dict[str, float]:
        totals, peak = self.totals, utilization.peak_flops(self.model.devices)
        losses = {f"{name}_loss": totals[name] / totals["steps"] for name in self.model.network.loss_names}
        return {
            "loss": sum(losses.values()),
            **(losses if len(losses) > 1 else {}),
            "learning_rate": self.step.schedule(self.model.step - 1),
            "tokens_per_second": totals["tokens"] / totals["seconds"],
            **({"model_flops_utilization": totals["flops"] / totals["seconds"] / peak} if peak else {}),
        }

    def _evaluation_is_due(self, total: int) -> bool:
        step = self.model.step
        if self.held_out is None:
            return False
        due = (step % self._intervals(total)[1] == 0 or step == total) if step else self.held_out.eval_on_start
        return due and not any(row["split"] == "eval" and row["step"] == step for row in self.run.history)

    def _evaluate(self) -> None:
        held_out = self.held_out
        assert held_out
        try:
            metrics = self.stop_request.unless_stopped(lambda: held_out.evaluate(self.model))
        except InputError:  # a fault in the evaluation data should not cost the training so far
            if self.model.step:
                self._save()
            raise
        if metrics is None:
            return
        self.run.add_metrics(self.model.step, "eval", metrics)
        when = f"step {self.model.step:,}" if self.model.step else "before training"
        log.info(f"{when}:  " + "  ".join(f"{name} {value:.4f}" for name, value in metrics.items()))

    # The best step and the patience left are read off the metrics, so that resuming needs no state of its own.

    def _best_step(self) -> int | None:
        return next((row["step"] for row in _ranked(self.run, self.options.best_metric)), None)

    def _out_of_patience(self) -> bool:
        steps = [row["step"] for row in _ranked(self.run, self.options.best_metric)]
        patience = self.options.early_stopping_patience
        return bool(patience and sum(step > steps[0] for step in steps) >= patience)
