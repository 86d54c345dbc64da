"""The fine-tuning pipeline, which the commands and `bert_tf.fine_tune` both call."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import saved_steps
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute.devices import Devices
from bert_tf.evaluation import plots, report
from bert_tf.evaluation.scoring import TokenizedSet, supervised_task
from bert_tf.evaluation.summary import describe, describe_problem
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import Settings
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup
from bert_tf.training import advice, dev_tuning, model_scores, planning, refitting, suspects
from bert_tf.training.evaluation_sets import EvaluationSets
from bert_tf.training.few_shot import extra_rows, to_label
from bert_tf.training.loop import HeldOut, train
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.planning import Plan, Supervision
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.time_limit import OtherWork

_SECONDS_FOR_REPORTS = 2.0  # about what the plots and the page take


class Outcome(NamedTuple):
    model: Model
    tests: dict[str, TokenizedSet]  # for the caller to predict on, by file-name suffix: "", or MNLI's "_mismatched"
    stored_thresholds: dict[str, float]  # as in the model's folder. In `model`, the user's flags override them


def fine_tune(
    task_class: type[SupervisedTask],
    given: Settings,
    checkpoint: Checkpoint,
    splits: Splits,
    options: FineTuningOptions,
    devices: Devices,
    run: RunFolder,
    predict_batch_size: int = 32,
    supervision: Supervision = Supervision(),  # noqa: B008
) -> Outcome:
    """Trains a model from `checkpoint`, and writes it and its scores into `run`. `given` is the user's task options."""
    # 1. Decide the task, the options and the rows to hold out.
    checkpoint = checkpoint.with_first_layers(options.num_layers)
    setup = TrainingSetup(
        checkpoint,
        splits.train or [],
        splits.dev.get("", []),  # the main dev set
        given,
        unlabelled=extra_rows.unlabelled_rows(splits, options.seed),
        descriptions=splits.descriptions,
    )
    plan = planning.plan(task_class, setup, supervision, options, devices, run)
    task, options = plan.task, plan.options
    if plan.held.any():  # each row gets its number in the training file, for the reports
        held_rows = [setup.rows[index] | {"row": index + 1} for index in np.flatnonzero(plan.held).tolist()]
        splits = splits._replace(dev=splits.dev | {"": held_rows})

    # 2. Tokenize the dev and test rows now, so that a fault in them does not waste a training run.
    sets = EvaluationSets(task, splits, checkpoint, options.eval_batch_size, predict_batch_size, plan.trained_rows)
    dev = sets.dev.get("")
    task.evaluator.check_can_tune(len(dev.rows) if dev else 0)
    describe_problem(task, setup.rows, setup.texts[0])
    before = _scores_before_training(task, checkpoint, dev, devices, options.seed)

    # 3. Train, calibrate and save. --retrain trains twice: `trial_model` without the held-out rows, for the scores,
    # and then `model` on all rows. With --refit_head the two differ only in their heads, and otherwise not at all.
    # A dev set is run for the last step, the calibration, the thresholds and the report, and a test set twice at most.
    examples_after = sum(4 * len(s.examples) for s in sets.dev.values()) + sum(
        2 * len(s.examples) for s in sets.test.values()
    )
    examples_after += len(setup.rows) * options.refit_head
    other_work = OtherWork(
        examples_after=examples_after, seconds_after=_SECONDS_FOR_REPORTS + supervision.seconds_after
    )
    trainer = _Trainer(plan, setup, supervision, devices, other_work)
    if options.retrain and dev:
        model, trial_model, history = trainer.train_twice(dev, run)
    elif options.refit_head and dev:
        model, history = trainer.train(options, ~plan.held, dev, run), run.history
        model, trial_model = refitting.refit(model, trainer.rows, dev, options, run)
    else:
        model = trainer.train(options, ~plan.held, dev, run)
        model = trial_model = dev_tuning.calibrate_and_set_thresholds(
            model, dev, options.calibrate, run, task.evaluator.goals, trainer.rows
        )
        history = run.history
    finished = dev_tuning.add_fitted_head(model, trainer.rows, run)
    model, trial_model = finished, finished if trial_model is model else trial_model

    # 4. A threshold that the user gave overrides the tuned one in this run's predictions, but not in the saved model.
    stored_thresholds = supervised_task(model).evaluator.thresholds
    thresholds = {name: given.get(name, value) for name, value in stored_thresholds.items()}
    for trained in (model, trial_model):
        own = supervised_task(trained)
        trained.task = task.replace(temperature=own.temperature, **own.evaluator.fitted_settings, **thresholds)

    # 5. Write the texts to label next, the learning curves, the suspect labels, the scores and the report.
    if setup.unlabelled and options.num_to_label:
        to_label.write(run, model, plan.extra_rows.most_worth_labelling(options))
    curves = plots.learning_curves(history, options.best_metric or task.evaluator.main_metric)
    run.write_result("learning_curves.png", curves)
    suspect_rows = []
    if options.auto and setup.rows and task.linear_problem and supervision.has_true_labels:
        suspects.write(run, suspect_rows := plan.probe.suspects(), could_tell=plan.probe.beats_guessing)
    caveats = _caveats(options, int(plan.held.sum()), retrained=trial_model is not model)
    training = report.Training(curves, suspect_rows)
    scores = sets.write_scores(run, model, trial_model, options.best_metric, before, training, caveats)
    if trial_model is not model:
        log.info(caveats[0])
    if not (setup.rows or dev):
        log.info("No row has a label, so the accuracy is unknown, and the probabilities are not calibrated.")
    if warning := advice.on_run(scores, history, options, model.config):
        log.warning(warning)
    model_scores.record(run, model.task, caveats, supervision.has_true_labels)
    return Outcome(model, sets.test, stored_thresholds)


def _scores_before_training(
    task: SupervisedTask, checkpoint: Checkpoint, dev: TokenizedSet | None, devices: Devices, seed: int
) -> dict[str, float]:
    if not dev or task.evaluator.has_new_head:  # only retrieval, which has no head, is scored before training
        return {}
    with quiet():  # training loads the same weights, and says so
        model = Model.to_train(task, checkpoint, devices.alone(), seed)
    scores = dev.metrics(model)
    log.info("before training:  " + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
    return {f"{name}_before": value for name, value in scores.items()}


def _caveats(options: FineTuningOptions, held: int, retrained: bool) -> list[str]:
    """Returns what a reader of the dev score should know about it."""
    caveats = []
    if retrained:
        again = "model's classifier was then fitted" if options.refit_head else "model was then trained"
        caveats.append(
            f"The score is of a model trained without {held:,} of the rows. The saved {again} on all rows, and is "
            "likely a little better."
        )
    elif held:
        caveats.append(f"These {held:,} rows of the training file were left out of this run's training.")
    if options.chooses_best or options.calibrate:
        caveats.append("These rows also chose the best step or the calibration, so the score is slightly optimistic.")
    return caveats


@dataclasses.dataclass
class _Trainer:
    plan: Plan
    setup: TrainingSetup
    supervision: Supervision
    devices: Devices
    other_work: OtherWork
    rows: list[Row] = dataclasses.field(default_factory=list)  # of the last `train`, with any pseudo-labels

    def train(
        self,
        options: FineTuningOptions,
        chosen: np.ndarray,
        dev: TokenizedSet | None,
        run: RunFolder,
        time_share: float = 1,
    ) -> Model:
        """Trains on the rows for which `chosen` is true, within a share of what is left of --time_limit."""
        task, checkpoint, pack = self.plan.task, self.setup.checkpoint, self.devices.pack
        rows, tokenizer = list(itertools.compress(self.setup.rows, chosen)), checkpoint.require_tokenizer()
        added = self.plan.extra_rows.added(options, chosen, run)
        with_added = np.r_[chosen, np.ones(len(added.rows), bool)]
        examples = self.supervision.examples(task, [*self.setup.rows, *added.rows], with_added, tokenizer)
        self.rows = rows + added.rows
        describe("train", self.rows, examples, task, tokenizer)
        examples.check_segments(checkpoint.require_config().type_vocab_size)
        # Sort the examples by id, except when resuming a run that began unsorted (`bert_tf.fine_tune` in 0.1.0).
        if examples.sort_keys and (options.overwrite or not run.was_trained_on(examples.fingerprint())):
            examples = examples.reordered(sorted(range(len(examples)), key=examples.sort_keys.__getitem__))
        if not checkpoint.weights:
            log.warning("Training from random weights. To fine-tune a pretrained model, give --init_checkpoint.")

        def initial_weights(_: Model) -> Weights:
            indices = np.r_[np.flatnonzero(chosen), added.indices]
            return self.plan.probe.head_weights(task, self.rows, indices) if options.probe else {}

        options = planning.with_eval_and_accumulation_steps(examples, options)
        source = Packer(examples, pack, group_by_length=options.group_by_length, few_shapes=self.plan.few_shapes)
        held_out = HeldOut(dev.metrics, Packer(dev.examples, pack), task.evaluator.main_metric) if dev else None
        other_work = dataclasses.replace(
            self.other_work, share=time_share, choices_for=lambda _: {"eval_steps": options.eval_steps}
        )
        model = train(
            task,
            checkpoint,
            source,
            options,
            self.devices,
            run,
            held_out,
            initial_weights,
            other_work=other_work,
            few_shapes=self.plan.few_shapes,
        )
        self.plan.trained_rows.add_and_save(task, self.setup.rows if options.refit_head else rows, run)
        return model

    def train_twice(self, dev: TokenizedSet, run: RunFolder) -> tuple[Model, Model, list[dict]]:
        """Does --retrain. Returns the final model, the trial model that `dev` can score, and the trial's history."""
        options, held, checkpoint = self.plan.options, self.plan.held, self.setup.checkpoint
        if self.devices.cluster.workers > 1:
            raise InputError("--retrain runs on one machine. Add --noretrain, or give a dev file.")
        if checkpoint.weights and run.owns(checkpoint.name):
            raise InputError(f"--init_checkpoint lies in --output_dir={run.path}. Choose a new --output_dir.")
        run.clear_old_files(options.overwrite)
        trial, options = run.trial(), dataclasses.replace(options, overwrite=False)
        if run.has_model and not trial.has_model:
            raise InputError(f"{run.path} holds another run. Choose a new --output_dir, or add --overwrite.")

        # First without the held-out rows, for the score, the best step, the temperature and the thresholds.
        trial_model, last_step = self.train(options, ~held, dev, trial, time_share=0.5), trial.record["total_steps"]
        if _last_step_ties_best(trial_model, trial, options.best_metric, len(dev.rows)):
            # The temperature and the thresholds must suit a model that has trained for as long as the final one.
            log.info("The last step is as good, within noise, so it is the one that is scored.")
            trial.restore_step(trial_model, last_step)
            trial_model.save(trial.model_path)
        trial_model = dev_tuning.calibrate_and_set_thresholds(trial_model, dev, options.calibrate, trial)

        log.info("Training again, on all rows.")
        if trial_model.step < last_step:  # train up to the best step, scaled to as many epochs on all rows
            steps = min(round(trial_model.step / (1 - held.mean())), options.num_train_steps or math.inf)
            options = dataclasses.replace(options, num_train_steps=max([int(steps), *saved_steps(run.path)]))
            log.info(f"Longer training did not help, so this time it is --num_train_steps={options.num_train_steps}.")
        options = dataclasses.replace(options, keep_best=False, best_metric=None, early_stopping_patience=None)
        model = self.train(options, np.ones_like(held), None, run)
        return dev_tuning.copy_calibration(supervised_task(trial_model), model, run), trial_model, trial.history


def _last_step_ties_best(best: Model, run: RunFolder, metric: str | None, rows: int) -> bool:
    """Whether the best step is an earlier one, but the last step scored within a standard error of it."""
    if best.step == run.record["total_steps"]:
        return False
    metric = metric or supervised_task(best).evaluator.main_metric
    scores = {row["step"]: row[metric] for row in run.history if row["split"] == "eval"}
    unit = scores[best.step] if metric.endswith(("_mae", "_rmse")) else 1  # those are in the targets' units
    standard_error = 0.5 * unit / math.sqrt(rows)  # an upper bound for an accuracy: sqrt(p(1 - p) / n) at p = 0.5
    return abs(scores[best.step] - scores.get(run.record["total_steps"], math.inf)) <= standard_error
