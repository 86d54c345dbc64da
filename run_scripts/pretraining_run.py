"""From `pretrain`'s flags to its records, recipe, model and settings, and then the run."""

import dataclasses
import functools
from typing import Any

import numpy as np
from absl import flags

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families import registry
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.masking import Masking, unmasked
from bert_tf.data.batching.sources import explained_errors
from bert_tf.data.records.held_out_text import HeldOutText
from bert_tf.data.records.record_reader import Records
from bert_tf.distribute.devices import Devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.pretraining.first_weights import first_weights
from bert_tf.tasks.pretraining.recipes import RECIPES, Recipe
from bert_tf.training import auto, pretraining_plan
from bert_tf.training.choices import as_flags
from bert_tf.training.loop import HeldOut, starting_model, train
from bert_tf.training.options import PretrainingOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.word_frequency import WordFrequency, is_on_plateau
from data_prep import command
from run_scripts import shared_flags

_PAPERS_SHARE = 0.15  # of tokens that are masked
_SAMPLE_TOKENS = 2_000_000
_MOST_WITH_HELD_OUT_TEXT = 0.3  # of the records
_FEW_HELD_OUT, _REPEATS = 32, 8  # fewer records than the first are scored this many times, each with other masks
_BASELINE = "word_frequency_loss"


class PretrainingRun:
    def __init__(self, values: flags.FlagValues, options: PretrainingOptions, run: RunFolder, do_train: bool) -> None:
        self.values, self.run, self.do_train = values, run, do_train
        earlier = {} if options.overwrite and do_train else run.stored_settings
        stored = run.stored_choices([*options.options(), "recipe"]) if earlier else {}
        if do_train and earlier:
            options = self._as_it_began(options, was_auto="num_train_steps" in stored)
        self.records, trains_on_eval_file = self._records(options)
        records = self.records
        records.check("the command has", **{n: values[n].value for n in ("max_seq_length", "max_predictions_per_seq")})

        start = shared_flags.starting_checkpoint(values, run, do_train, *records.recorded_text_rules())
        self.is_new = not start.weights
        self.recipe = recipe = _recipe(values.recipe or earlier.get("recipe"), records)
        has_whole_words = True in records.recorded("do_whole_word_mask")
        is_open = recipe.name == "bert" and not (values.recipe or earlier or has_whole_words)
        if options.auto and do_train and self.is_new and is_open and start.tokenizer:  # which new masks need
            self.recipe = recipe = RECIPES["fast"]
        if do_train and has_whole_words and recipe.spans == (1,):
            log.info(f"--recipe={recipe.name} masks single pieces, in place of the records' whole words.")
        config = recipe.shape(start.require_config()) if self.is_new else start.require_config()
        recipe.check(config, start.name)
        self.start = dataclasses.replace(start, config=config).with_first_blocks(options.num_layers)
        self.config = self.start.require_config()
        records.fit(self.config, start.tokenizer)

        if do_train and (options.auto or recipe.is_tuned):
            options = self._chosen(options, stored)
        elif not (do_train or values.eval_file or options.held_out_records) and run.was_trained_on(
            records.fingerprint()
        ):
            options = dataclasses.replace(options, held_out_records=earlier.get("held_out_records", 0))
        self._check(options)
        self.options, self.held_out = options, self._held_out(options)
        self._set_masks(records, options.masked_lm_prob or max(records.recorded("masked_lm_prob")))
        self._set_masks(self.held_out, _PAPERS_SHARE)
        are_few = options.auto and 0 < options.held_out_records < _FEW_HELD_OUT and self.config.attends_both_ways
        self.repeats_masks = earlier.get("repeats_masks", False) if earlier else are_few  # so that scores compare
        if self.repeats_masks and options.held_out_records:
            self._mask_repeatedly(self.held_out)
        length = max(own.layout.max_seq_length for own in (records, self.held_out))
        self.task = recipe.task(length, records.layout.next_sentence and _has_pair_head(self.start))

        self.evaluates = bool(values.eval_file or options.held_out_records)  # as training goes
        has_head = self.is_new or "masked_lm.bias" in self.start.weights
        self.scores_start = do_train and self.evaluates and has_head and not trains_on_eval_file
        if do_train and self.evaluates and not has_head:
            log.info(
                f"{start.name} has no masked-LM head, so it has no loss before training to compare with. A falling "
                "loss then shows that the new head learns, and not that the encoder has become better."
            )
        self._scores: dict[int, dict[str, float]] = {}  # by step, of the evaluations that this process has made

    def carry_out(self, devices: Devices, do_eval: bool) -> None:
        model = self._train(devices) if self.do_train else Model.trained(self.start, devices, self.task)
        if not (do_eval or self.evaluates):
            return
        results = (self._scores.get(model.step) or self._evaluate(model)) | {"global_step": model.step}
        if self.scores_start:
            before = self._scores.get(0) or self._evaluate(
                starting_model(self.task, self.start, devices, self.options.seed, self._first_weights)
            )
            results |= {f"{name}_before": value for name, value in before.items()}
        self.run.write_eval_results({name: own for name, own in results.items() if not name.startswith(_BASELINE)})

    # Settings.

    def _as_it_began(self, options: PretrainingOptions, was_auto: bool) -> PretrainingOptions:
        """A run goes on with or without --auto, as it began. Release 0.1.0 had it off by default."""
        if "auto" in options.given and options.auto != was_auto:
            flag = "--auto" if was_auto else "--noauto"
            raise InputError(
                f"{self.run.path} holds another run, which began with {flag}. To go on with it, give {flag}. "
                "Otherwise choose a new --output_dir, or add --overwrite."
            )
        if options.auto and not was_auto:
            log.info(f"The run in {self.run.path} began without --auto, and goes on with its own settings.")
        return dataclasses.replace(options, auto=was_auto)

    def _chosen(self, options: PretrainingOptions, stored: auto.Choices) -> PretrainingOptions:
        """With what the recipe and --auto choose, or chose when the run began. A flag that was given wins."""
        self.run.choices = stored or self._choose(options)
        choices = {name: value for name, value in self.run.choices.items() if not command.given(self.values, name)}
        if self.values.eval_file:
            choices.pop("held_out_records", None)
        if choices:
            log.info(f"{'--auto' if options.auto else f'--recipe={self.recipe.name}'} chose {as_flags(choices)}")
        return dataclasses.replace(options, **{name: value for name, value in choices.items() if name != "recipe"})

    def _choose(self, options: PretrainingOptions) -> auto.Choices:
        choices = self._length_and_evaluation(options) if options.auto else {}
        steps = choices.get("num_train_steps", options.steps(None)[0])
        choices |= pretraining_plan.schedule(self.recipe, self.config, self.is_new, steps, options)
        if self.records.recorded("masked_lm_prob") != {_PAPERS_SHARE}:  # the user chose one in `prepare`
            choices.pop("masked_lm_prob", None)
        return choices

    def _length_and_evaluation(self, options: PretrainingOptions) -> auto.Choices:
        passes = max(self.records.recorded("dupe_factor"))
        length = float((self.records.first_texts(2000) >= 0).sum(1).mean())
        text = pretraining_plan.Text(self.records.estimated_count() / passes, length)

        evaluation: auto.Choices = {}
        if not (self.values.eval_file or "held_out_records" in options.given):
            evaluation["held_out_records"] = self._that_can_be_spared(pretraining_plan.held_out_records(text))
        has_held_out = self.values.eval_file or evaluation.get("held_out_records", options.held_out_records)
        keeps_best = bool(has_held_out) and (options.chooses_best or "keep_best" not in options.given)
        if keeps_best:  # not by the sum of the losses, since a new next-sentence head improves whatever else happens
            metric = "masked_lm_loss" if self.config.attends_both_ways else "loss"
            evaluation |= {"keep_best": True, "best_metric": metric}

        steps = options.num_train_steps
        if "num_train_steps" not in options.given:
            steps = pretraining_plan.steps(self.config, self.is_new, text, options.train_batch_size, keeps_best)
        return {"recipe": self.recipe.name, "num_train_steps": steps} | evaluation

    def _that_can_be_spared(self, count: int) -> int:
        while count and HeldOutText(self.records, count).share_of_records > _MOST_WITH_HELD_OUT_TEXT:
            count //= 2
        if not count:
            log.info("The text is too short or repeats itself too much to hold any out, so the run has no score.")
        return count

    def _check(self, options: PretrainingOptions) -> None:
        if options.masked_lm_prob and not self.recipe.spans:
            raise InputError(
                f"--recipe={self.recipe.name} draws no masks in training. Give --masked_lm_prob to `prepare` instead."
            )
        if options.held_out_records and self.values.eval_file:
            raise InputError("--held_out_records stands in for --eval_file, but there is one. Drop either.")

    # Records.

    def _records(self, options: PretrainingOptions) -> tuple[Records, bool]:
        """Those that the command reads first, and whether it trains on any of --eval_file."""
        values = self.values
        flag = "input_file" if self.do_train or not values.eval_file else "eval_file"
        records = Records(getattr(values, flag), f"--{flag}")
        if not (self.do_train and values.eval_file):
            return records, False
        if not (both := records.shared_files(Records(values.eval_file, "--eval_file"))):
            return records, False
        if not options.auto or (not options.overwrite and self.run.was_trained_on(records.fingerprint())):
            log.info(f"{both[0]} is in --input_file and --eval_file, so the scores are on text that is trained on.")
            return records, True
        if records.lies_within(both):
            raise InputError(
                "All of --input_file is also in --eval_file, so none of it would be held out. "
                "Drop --eval_file, and some records are held out in its place."
            )
        others = f", nor {len(both) - 1:,} more such files" * (len(both) > 1)
        log.info(f"{both[0]} is also in --eval_file, so training does not read it{others}.")
        return Records(values.input_file, "--input_file", left_out=both), False

    def _held_out(self, options: PretrainingOptions) -> Records:
        """Those to evaluate on, which may be the first training records, as in the original."""
        values, count = self.values, options.held_out_records
        flag = "eval_file" if values.eval_file else "input_file"
        most = values.max_eval_steps * options.eval_batch_size
        if count and not (command.given(values, "max_eval_steps") and 0 < most < count):
            most = count
        held_out = Records(getattr(values, flag), f"--{flag}", most)
        held_out.check("the training records have", next_sentence=self.records.layout.next_sentence)
        _recipe(self.recipe.name, held_out)
        held_out.fit(self.config, self.start.tokenizer)
        if self.recipe.name == "bert" and (other := held_out.recorded("masked_lm_prob") - {_PAPERS_SHARE}):
            log.info(f"--{flag} has {other.pop():.0%} of its tokens masked, so its loss is not that of the usual 15%.")
        if self.do_train and count:
            text = HeldOutText(self.records, count)
            if text.share_of_records > _MOST_WITH_HELD_OUT_TEXT:
                raise InputError(
                    f"The text of --held_out_records={count} is also in {text.share_of_records:.0%} of the others, "
                    "which training would have to pass over. Hold out fewer, or give --eval_file."
                )
            self.records.screen = text.replaced
            log.info(
                f"This run holds out {count:,} record{'s' * (count > 1)}, and passes over the "
                f"{text.share_of_records:.0%} of the others that share some of that text."
            )
        return held_out

    def _set_masks(self, records: Records, share: float) -> None:
        """Replaces the records' masks if the recipe has its own, or none."""
        if self.recipe.spans:
            records.remask = Masking(
                self.start.require_tokenizer(),
                self.recipe.spans,
                self.recipe.span_boundary,
                share,
                self.recipe.is_tuned,
            )
        elif not self.config.attends_both_ways:
            records.remask = lambda batch, _: unmasked(batch)

    def _mask_repeatedly(self, records: Records) -> None:
        """One draw of masks on a few records is too few predictions to choose a step by."""
        if self.start.tokenizer:
            records.remask = records.remask or Masking(self.start.tokenizer, (1,), at_once=True)
            records.repeat(_REPEATS)

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        """Of the training text."""
        count = self.options.held_out_records
        texts = self.records.first_texts(count + _SAMPLE_TOKENS // self.records.layout.max_seq_length)
        return texts[~HeldOutText(self.records, count).has_some(texts).numpy()] if count else texts

    @functools.cached_property
    def _frequency(self) -> WordFrequency:
        return WordFrequency(self._sample, self.config.vocab_size)

    @functools.cached_property
    def _baseline(self) -> dict[str, float]:
        if not (self.do_train and self.config.attends_both_ways):
            return {}
        with explained_errors(self.held_out):
            return {_BASELINE: self._frequency.loss(self.held_out.once(self.options.eval_batch_size, False).take(100))}

    # The run.

    def _train(self, devices: Devices) -> Model:
        options = self.options
        if self.start.tokenizer is None:
            log.warning("The model will have no vocab.txt, since the records name none. To add it, give --vocab_file.")
        if self._baseline:
            log.info(f"Guessing by word frequency gives a masked-LM loss of {self._baseline[_BASELINE]:.2f}.")
        if options.auto and self.evaluates and not options.eval_steps:
            options = dataclasses.replace(options, eval_steps=self._eval_steps())
        fixed: dict[str, Any] = {"recipe": self.recipe.name, "repeats_masks": self.repeats_masks}
        if options.chooses_best:  # these decide the records and masks that are scored, and scores must compare
            fixed |= {"max_eval_steps": self.values.max_eval_steps, "eval_batch_size": options.eval_batch_size}
        model = train(
            self.task,
            self.start,
            self.records,
            options,
            devices,
            self.run,
            HeldOut(self._evaluate, self.held_out, scores_start=self.scores_start) if self.evaluates else None,
            self._first_weights,
            # The dropout of 0 that --auto chooses suits pretraining, and fine-tuning must not inherit it.
            self.config if options.auto and "dropout" not in options.given else None,
            **fixed,
        )
        self._warn_of_plateau(next((row for row in reversed(self.run.history) if row["step"] == model.step), {}))
        return model

    def _eval_steps(self) -> int:
        """It is not among the stored choices, so that it follows the run if that is given more steps."""
        options, evaluated = self.options, self.held_out.estimated_count()
        every = pretraining_plan.eval_steps(options.steps(None)[0], evaluated, options.train_batch_size)
        return min(every, options.save_checkpoints_steps)

    def _warn_of_plateau(self, row: dict[str, float]) -> None:
        loss = row.get("masked_lm_loss", row.get("loss", 0))
        if self._baseline and is_on_plateau(loss, self._baseline[_BASELINE]):
            began_slowly = self.is_new and not (self.options.auto or self.recipe.is_tuned)
            log.warning(
                f"At a loss of {loss:.2f}, the model is still on the word-frequency plateau: it reads little context. "
                + ("With --auto, a new run leaves it in minutes." if began_slowly else "It needs more text or steps.")
            )

    def _first_weights(self, model: Model) -> Weights:
        if not ((self.options.auto or self.recipe.is_tuned) and pretraining_plan.starts_fast(self.config, self.is_new)):
            return {}
        return first_weights(model.config, model.weights(), self._frequency.logs, self._sample)

    def _evaluate(self, model: Model) -> dict[str, float]:
        results = model.inference.run(self.held_out, self.options.eval_batch_size, "evaluating")
        self._scores[model.step] = metrics = self.task.metrics(results.losses, results.predictions) | self._baseline
        return metrics


def _recipe(name: str | None, records: Records) -> Recipe:
    """The named one or else the records' own, if they suit it."""
    made_for = sorted(records.recorded("recipe"))
    if unknown := {name or "bert", *made_for} - RECIPES.keys():
        raise InputError(f"This release does not know the recipe {unknown.pop()!r}. Upgrade bert-tf.")
    if len(made_for) > 1 and not name:
        raise InputError(f"The records were made for {' and '.join(made_for)}. Choose one with --recipe.")
    recipe = RECIPES[name or made_for[0]]
    pairs = {RECIPES[own].pairs for own in made_for} if records.layout.next_sentence else {None}
    if not pairs <= {recipe.pairs, *recipe.also_reads}:
        raise InputError(
            f"The records were made for {' and '.join(made_for)}, and do not suit --recipe={recipe.name}. "
            f"Prepare them with --recipe={recipe.name}."
        )
    return recipe


def _has_pair_head(start: Checkpoint) -> bool:
    family = start.family or registry.for_new_model(start.require_config())
    if not (has_one := family.takes_pairs(start.tokenizer)):
        log.info(
            "The model's family or tokenizer has no place for a next-sentence head, so pairs train masked LM alone."
        )
    return has_one
