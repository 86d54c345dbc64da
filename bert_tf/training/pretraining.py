"""The pretraining pipeline, from record files to a trained and evaluated model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families import registry
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.masking import Masking
from bert_tf.data.batching.sources import explained_errors
from bert_tf.data.records.record_reader import Records
from bert_tf.distribute.devices import Devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import TaskT, check_length
from bert_tf.tasks.embedding.task import KeepsVectors
from bert_tf.tasks.pretraining.data_dependent_init import data_dependent_init
from bert_tf.tasks.pretraining.recipes import RECIPES, SINGLE_TOKENS, for_records
from bert_tf.text.base import BaseTokenizer
from bert_tf.training import model_scores, pretraining_data, pretraining_plan, sizing
from bert_tf.training.choices import Choices, apply_choices
from bert_tf.training.loop import HeldOut, starting_model, train
from bert_tf.training.pretraining_options import PretrainingOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.time_limit import OtherWork
from bert_tf.training.word_frequency import CONTEXT_FREE_RATIO, WordFrequency

# With under 32 held-out records the loss is noisy, so each is scored with 8 random masks. Neither number is tuned.
_FEW_HELD_OUT, _MASK_DRAWS = 32, 8
_NOT_HELD_OUT = "The model was trained on the records that were scored, so it will do worse on new text."


def pretrain(
    input_file: str | None,
    eval_file: str | None,
    checkpoint: Checkpoint | Callable[[BaseTokenizer | None, bool | None], Checkpoint],
    options: PretrainingOptions,
    devices: Devices,
    run: RunFolder,
    *,
    do_train: bool = True,
    do_eval: bool = False,
) -> Model:
    """Pretrains a model, or resumes the run in `run`, and returns the model. The scores go into `run`.

    Args:
        input_file: The training records: files or patterns, separated by commas. Training needs them.
        eval_file: The records to evaluate on, if any.
        checkpoint: The model to start from, which is new if it has no weights. Or a function that makes one from the
            tokenizer and `do_lower_case` stored with the records.
        options: `options.given` names those that the user set, which --auto leaves alone.
        do_train: If false, `checkpoint` is only evaluated.
        do_eval: Evaluate even if nothing is held out, on the first training records.
    """
    # 1. Read what the run began with, if it is being resumed.
    stored = {} if options.overwrite and do_train else run.stored_settings
    stored_choices = run.stored_choices([*options.options(), *sizing.CHOICES]) if stored else {}
    if do_train and stored:
        options = _keep_auto(options, run, was_auto="num_train_steps" in stored_choices)

    # 2. Open the records.
    if eval_file and not do_train:
        records, trains_on_eval_file = Records(eval_file, "--eval_file"), False
    else:
        records, trains_on_eval_file = pretraining_data.open_training(input_file or "", eval_file, options, run)
    lengths = {"max_seq_length": options.max_seq_length, "max_predictions_per_seq": options.max_predictions_per_seq}
    records.check_layout("the command", **lengths)  # an error message names "the command" as their source

    # 3. Choose the recipe, and the architecture.
    init = checkpoint(*records.tokenizer_and_casing()) if callable(checkpoint) else checkpoint
    is_new = not init.weights
    recipe = for_records(options.recipe or stored.get("recipe"), records.recorded("recipe"), records.has_pairs)
    has_whole_words = True in records.recorded("do_whole_word_mask")
    can_remask = recipe.uses_stored_masks and init.tokenizer and not has_whole_words
    if do_train and options.auto and is_new and can_remask and not (options.recipe or stored):
        recipe = RECIPES["fast"]
    if do_train and has_whole_words and recipe.spans == SINGLE_TOKENS:
        log.info(f"--recipe={recipe.name} masks single tokens, and ignores the records' whole-word masks.")
    config = recipe.adapt_config(init.require_config()) if is_new else init.require_config()
    recipe.check(config, init.name)
    init = replace(init, config=config).with_first_layers(options.num_layers)
    config = init.require_config()
    records.check_model(config, init.tokenizer)

    # 4. Resolve the options: the user's override those of --auto or the recipe, which override the defaults.
    options = replace(options, recipe=recipe.name)
    if eval_file:  # it overrules any choice of records to hold out
        options = replace(options, given=options.given | {"held_out_records"})
    sets_hyperparameters = options.auto or recipe.sets_hyperparameters
    if do_train and sets_hyperparameters:
        choices = stored_choices or pretraining_plan.choose(recipe, config, is_new, records, options, bool(eval_file))
        options, _ = apply_choices(options, choices, run, "--auto" if options.auto else f"--recipe={recipe.name}")
    elif not (do_train or eval_file or options.held_out_records) and run.was_trained_on(records.fingerprint()):
        options = replace(options, held_out_records=stored.get("held_out_records", 0))
    if options.masked_lm_prob and not recipe.masks_dynamically:
        raise InputError(f"--recipe={recipe.name} has no dynamic masking. Give --masked_lm_prob to `prepare` instead.")
    if options.held_out_records and eval_file:
        raise InputError("--held_out_records and --eval_file both give records to evaluate on. Drop one.")
    has_held_out = bool(eval_file or options.held_out_records)

    # 5. Open the evaluation records, and set the masking of the training and the evaluation records.
    eval_records = pretraining_data.open_evaluation(records, eval_file, recipe, init, options)
    if do_train and options.held_out_records:
        pretraining_data.hold_out(records, options.held_out_records)
    pretraining_data.set_masks(records, recipe, init, options.masked_lm_prob or max(records.recorded("masked_lm_prob")))
    pretraining_data.set_masks(eval_records, recipe, init, pretraining_data.BERT_MASKED_LM_PROB)
    are_few = options.auto and 0 < options.held_out_records < _FEW_HELD_OUT and config.is_bidirectional
    repeats_records = stored.get("repeats_masks", False) if stored else are_few  # a run's scores must stay comparable
    if repeats_records and options.held_out_records and init.tokenizer:
        eval_records.remask = eval_records.remask or Masking(init.tokenizer, SINGLE_TOKENS, vectorized=True)
        eval_records.repeat(_MASK_DRAWS)

    # 6. Build the task. Without training, evaluate it and stop.
    length = max(records.layout.max_seq_length, eval_records.layout.max_seq_length)
    task = recipe.task(length, records.has_pairs and _has_pair_head(init))
    if do_train and "pooling" in init.settings:  # a sentence-transformers model
        task = _keep_vectors(task, init, stored)

    def score(model: Model) -> dict[str, float]:
        results = model.inference.run(eval_records, options.eval_batch_size, "evaluating")
        return task.metrics(results.losses, results.predictions)

    if not do_train:
        model = Model.trained(init, devices, task)
        run.write_eval_results(score(model) | {"global_step": model.step})
        return model

    # 7. Find the baselines: the starting model, and guessing by word frequency.
    has_head = is_new or "masked_lm.bias" in init.weights
    eval_on_start = has_held_out and has_head and not trains_on_eval_file
    if has_held_out and not has_head:
        log.info(
            f"{init.name} has no masked-LM head, so it has no loss before training to compare with. A falling "
            "loss then shows that the new head learns, and not that the encoder has become better."
        )
    baseline = {}
    if config.is_bidirectional:
        sample = pretraining_data.training_sample(records, options.held_out_records)
        frequency = WordFrequency(sample, config.vocab_size)
        with explained_errors(eval_records):
            frequency_loss = frequency.loss(eval_records.one_epoch(options.eval_batch_size, static=False).take(100))
        baseline["word_frequency_loss"] = frequency_loss
        log.info(f"Guessing by word frequency gives a masked-LM loss of {frequency_loss:.2f}.")

    # 8. Train.
    scores: dict[int, dict[str, float]] = {}  # by training step, so that the report need not evaluate again

    def evaluate(model: Model) -> dict[str, float]:
        scores[model.step] = score(model)
        return scores[model.step] | baseline

    def initialize(model: Model) -> Weights:
        if sets_hyperparameters and is_new and config.is_bidirectional:
            return data_dependent_init(model.config, model.weights(), frequency.log_probs, sample)
        return {}

    if init.tokenizer is None:
        log.warning("The model will have no vocab.txt, since the records name none. To add it, give --vocab_file.")
    eval_count = eval_records.estimated_count() if has_held_out or do_eval else 0

    def choices_for(steps: int) -> Choices:
        """Returns the choices that depend on the steps, which --time_limit may lower."""
        found = pretraining_plan.schedule(recipe, config, is_new, steps, options) if sets_hyperparameters else {}
        found = {name: found[name] for name in ("learning_rate", "num_warmup_steps") if name in found}
        if options.auto and has_held_out:
            found["eval_steps"] = pretraining_plan.eval_steps(steps, options, eval_count)
        return found

    if not options.eval_steps:  # not saved, so it is recomputed if the steps grow
        options = replace(options, eval_steps=choices_for(options.steps(None)[0]).get("eval_steps"))
    fixed: dict[str, Any] = {"repeats_masks": repeats_records}  # settings that a resumed run must match
    if options.chooses_best:  # these decide which records and masks are scored
        fixed |= {"max_eval_steps": options.max_eval_steps, "eval_batch_size": options.eval_batch_size}
    held_out = HeldOut(evaluate, eval_records, eval_on_start=eval_on_start) if has_held_out else None
    # The dropout of 0 that --auto chooses suits pretraining, and fine-tuning must not inherit it.
    saved_config = config if options.auto and "dropout" not in options.given else None
    other_work = OtherWork(examples_after=eval_count * (1 + eval_on_start), choices_for=choices_for)
    model = train(task, init, records, options, devices, run, held_out, initialize, saved_config, other_work, **fixed)

    # 9. Report.
    last: dict[str, float] = next((row for row in reversed(run.history) if row["step"] == model.step), {})
    if baseline and (loss := last.get("masked_lm_loss", last.get("loss", 0))) > CONTEXT_FREE_RATIO * frequency_loss:
        fix = (
            "It needs more text or steps."
            if sets_hyperparameters or not is_new
            else "A new run with --auto learns much faster."
        )
        log.warning(f"At a loss of {loss:.2f}, the model is little or no better than a unigram model. {fix}")
    if do_eval or has_held_out:
        results = (scores.get(model.step) or score(model)) | {"global_step": model.step}
        if eval_on_start:
            before = scores.get(0) or score(starting_model(task, init, devices, options.seed, initialize))
            results |= {f"{name}_before": value for name, value in before.items()}
        run.write_eval_results(results)
        model_scores.record(run, task, [] if has_held_out and not trains_on_eval_file else [_NOT_HELD_OUT])
    return model


def _keep_auto(options: PretrainingOptions, run: RunFolder, was_auto: bool) -> PretrainingOptions:
    """Turns --auto on or off, as it was when the run began. Release 0.1.0 had it off by default."""
    if "auto" in options.given and options.auto != was_auto:
        flag = "--auto" if was_auto else "--noauto"
        raise InputError(
            f"{run.path} holds another run, which began with {flag}. To resume it, give {flag}. "
            "Otherwise choose a new --output_dir, or add --overwrite."
        )
    if options.auto and not was_auto:
        log.info(f"The run in {run.path} began without --auto, and goes on with its own settings.")
    return replace(options, auto=was_auto)


def _keep_vectors(task: TaskT, init: Checkpoint, resumed: dict[str, Any]) -> TaskT:
    """Has the task pass on how the starting model makes a text's vector, or says why it cannot."""
    if unsupported := init.settings.get("unsupported"):
        reason = f"bert-tf cannot run {unsupported}"
    elif resumed and "pooling" not in resumed:
        reason = "this run began without them"
    elif not isinstance(task, KeepsVectors):
        reason = "only masked-LM training keeps them"
    else:
        check_length(task, init.require_config())  # of the records, since the task now takes the model's length
        log.info(
            f"The new model keeps the pooling, Dense modules, normalization and prompts of {init.name}. Masked-LM "
            "training does not aim at good vectors, so run `train_embeddings` on it before you use them for search."
        )
        return task.with_vectors_of(init)
    log.warning(
        f"The new model will lack the pooling, Dense modules, normalization and prompts of {init.name}, since "
        f"{reason}. Its vectors will be the plain mean of its hidden states."
    )
    return task


def _has_pair_head(init: Checkpoint) -> bool:
    family = init.family or registry.for_new_model(init.require_config())
    if not (has_head := family.takes_pairs(init.tokenizer)):
        log.info("The model's family or tokenizer allows no next-sentence head, so pairs train masked LM alone.")
    return has_head
