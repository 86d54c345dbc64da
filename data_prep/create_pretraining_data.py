"""Turns text into TFRecords for pretraining: masked LM, with or without next-sentence prediction.

  bert-tf prepare --input_file='wiki/*' --vocab_file=vocab.txt --output_file=records/wiki.tfrecord
  bert-tf prepare --input_file='notes/*' --model=answerdotai/ModernBERT-base --output_file=records/notes.tfrecord

Reads a sentence a line, paragraphs, hard-wrapped books, wikiextractor output, WikiText and tables, plain or
compressed, or a TensorFlow Datasets corpus. The same text, flags and seed give the same bytes, with any
number of workers, here or on Apache Beam. If a run is stopped, the same command resumes it.
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import dataclasses
import functools
from collections import Counter

import loky
from absl import flags

from bert_tf import InputError, files, log
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families.bert import Bert
from bert_tf.checkpoints.families.family import Family
from bert_tf.data.records.settings import RecordSettings
from bert_tf.tasks.pretraining.recipes import RECIPES
from bert_tf.text.tokenizer import WordPieceTokenizer, warn_of_unknowns
from data_prep import command
from data_prep.corpus import beam_runner, local_runner, pair_faults
from data_prep.corpus.documents import INPUT_FORMATS
from data_prep.corpus.job import Runner, ShardJob
from data_prep.corpus.outputs import check_outputs, check_space, output_names, write_outputs
from data_prep.corpus.scratch import scratch_for
from data_prep.corpus.shards import SHARD_BYTES, ShardStore
from data_prep.corpus.sources import Corpus, FileCorpus, TfdsCorpus
from data_prep.corpus.words import choose_segmenter

_MASKED_LM_ALONE = "prepare masked LM alone with --nonext_sentence"


def define_flags(values: flags.FlagValues) -> None:
    layouts = "; ".join(f"{name}: {layout}" for name, layout in INPUT_FORMATS.items())
    flags.DEFINE_string("input_file", None, "The text: files, folders or patterns, separated by commas.", values)
    flags.DEFINE_string("output_file", None, "The record files to write, separated by commas.", values)
    shards_help = "Split each output X into this many files, named as X-00003-of-00200."
    flags.DEFINE_integer("num_output_shards", 1, shards_help, 1, 99_999, values)
    flags.DEFINE_string("vocab_file", None, "A new model's vocab.txt; `bert-tf vocab` learns one.", values)
    flags.DEFINE_string("model", None, "Use this model's tokenizer and recipe, not --vocab_file.", values)
    flags.DEFINE_enum("input_format", None, list(INPUT_FORMATS), f"Detected if not given. {layouts}.", values)
    flags.DEFINE_string("text_field", "text", "The column of a table or --tfds_name that holds the text.", values)
    command.define_tfds(values)
    flags.DEFINE_string("tfds_split", "train", "The split of --tfds_name, or a slice such as train[:1%].", values)
    command.define_table_options(values, "encoding", "delimiter")
    flags.DEFINE_bool("do_lower_case", None, "By default, true unless the vocabulary is cased.", values)
    flags.DEFINE_integer("num_workers", None, "Processes; by default, one a core.", lower_bound=1, flag_values=values)
    flags.DEFINE_enum("runner", "local", ["local", "beam"], "Make the records on this machine or on Beam.", values)
    beam_help = "Beam's pipeline options in one string, such as '--runner=FlinkRunner'. By default, it runs locally."
    flags.DEFINE_string("beam_options", None, beam_help, values)
    command.define_options(values, RecordSettings.options())


def main(values: flags.FlagValues) -> None:
    command.require(values, "output_file")
    model = _model(values)
    tokenizer, settings = model.require_tokenizer(), _settings(values, model)
    if settings.segmenter and not settings.do_whole_word_mask:
        raise InputError("--segmenter finds the words to mask whole. Add --do_whole_word_mask, or drop it.")
    names = output_names(values.output_file)
    runner, corpus = _runner(values, names[0]), _corpus(values)
    inputs = corpus.paths if isinstance(corpus, FileCorpus) else []
    outputs = check_outputs(names, [*inputs, values.vocab_file or values.model], values.num_output_shards)
    _ = tokenizer.mask_id  # raises now if there is no [MASK], before the corpus is read

    with scratch_for(outputs[0]) as scratch:
        # Compressed text, a pipe or TFDS shows its size only once it has been read.
        text_bytes = sum(map(files.size, inputs))
        check_space(outputs, text_bytes * settings.dupe_factor)
        shards = ShardStore(corpus, scratch)
        if (read := (len(shards) - 1) * SHARD_BYTES) > text_bytes:
            check_space(outputs, read * settings.dupe_factor)
        may_drop_pairs = settings.pairs == "next" and not command.given(values, "next_sentence")
        if may_drop_pairs and (faults := pair_faults.in_trial(shards, tokenizer, settings)):
            log.info(f"{' '.join(faults)} So these records are for masked LM alone, as with --nonext_sentence.")
            settings = dataclasses.replace(settings, next_sentence=False)
        if settings.pairs == "next" and shards.num_documents == 1:
            raise InputError(
                f"{pair_faults.ONE_DOCUMENT} Either put a blank line between documents (if each line is one, give "
                f"--input_format=documents), or {_MASKED_LM_ALONE}."
            )
        if settings.do_whole_word_mask:
            settings = dataclasses.replace(settings, segmenter=choose_segmenter(shards.texts(), settings.segmenter))
        job = ShardJob(shards, tokenizer, settings, scratch)
        job.run(runner)
        with job.results() as (records, counts):
            _check_counts(counts, settings)
            write_outputs(outputs, records, counts, tokenizer, settings)
        _report(counts, outputs, settings)
        warn_of_unknowns(counts["unknown_tokens"], counts["tokens"], lambda: tokenizer.unknown_words(shards.sample()))


def _model(values: flags.FlagValues) -> Checkpoint:
    """Returns the model that the records are for. Its weights are never read."""
    if bool(values.model) == bool(values.vocab_file):
        raise InputError("Give either --vocab_file, for a new model, or --model, for one that is trained further.")
    if values.model:
        if (model := resolving.resolve(values.model)).graph:
            raise InputError(f"{model.name} is an ONNX export, which cannot be trained. Name the model itself.")
        return resolving.complete(model, do_lower_case=values.do_lower_case)
    return Checkpoint("The new model", tokenizer=WordPieceTokenizer(values.vocab_file, values.do_lower_case))


def _settings(values: flags.FlagValues, model: Checkpoint) -> RecordSettings:
    given, family = command.given_options(values, RecordSettings.options()), model.family or Bert()
    takes_pairs = family.takes_pairs(model.tokenizer)
    custom = [name for name in ("next_sentence", "do_whole_word_mask", "segmenter") if name in given]
    if "recipe" not in given and not custom and (name := _recipe_for(model, family)) != RecordSettings.recipe:
        log.info(f"Using --recipe={name}, which suits {model.name}.")
        given["recipe"] = name
    recipe = RECIPES[given.get("recipe", RecordSettings.recipe)]
    if recipe.uses_stored_masks:
        given.setdefault("next_sentence", takes_pairs)
    if not takes_pairs and (given.get("next_sentence") or (recipe.pairs and not recipe.uses_stored_masks)):
        flag = "next_sentence" if recipe.uses_stored_masks else "recipe"
        raise InputError(f"{model.name} has no head for pairs. Drop --{flag}.")
    refused = [name for name in custom if (name, recipe.pairs) != ("next_sentence", "next")]
    if refused and not recipe.uses_stored_masks:
        raise InputError(f"--recipe={recipe.name} has its own pairs and masks. Drop --{refused[0]}.")
    if not recipe.pairs:  # with no pairs and no stored masks to vary, a second pass would only repeat the first
        given = {"next_sentence": False, "dupe_factor": 1, "short_seq_prob": 0.0} | given

    settings = RecordSettings(**given)
    wanted, room = round(settings.max_seq_length * settings.masked_lm_prob), settings.max_predictions_per_seq
    if "max_predictions_per_seq" not in given:
        return dataclasses.replace(settings, max_predictions_per_seq=max(room, wanted))
    if room < wanted and recipe.uses_stored_masks:
        log.info(f"--max_predictions_per_seq={room} masks {room / settings.max_seq_length:.1%} of a full record.")
    return settings


def _recipe_for(model: Checkpoint, family: Family) -> str:
    if model.config and not model.config.is_bidirectional:
        return next(name for name, recipe in RECIPES.items() if recipe.context == model.config.context)
    return family.recipe if family.takes_pairs(model.tokenizer) else "roberta"


def _corpus(values: flags.FlagValues) -> Corpus:
    if values.tfds_name:
        file_flags = ["input_file", "input_format", "encoding", "delimiter"]
        _refuse(values, file_flags, "is for files. Drop it, or drop --tfds_name.")
        return TfdsCorpus(values.tfds_name, values.tfds_split, values.tfds_data_dir, values.text_field)
    _refuse(values, ["tfds_data_dir", "tfds_split"], "needs --tfds_name.")
    command.require(values, "input_file")
    paths = files.expand(values.input_file, "--input_file")
    return FileCorpus(paths, values.input_format, values.encoding, values.text_field, values.delimiter)


def _runner(values: flags.FlagValues, output: str) -> Runner:
    num_workers = values.num_workers or loky.cpu_count()
    if values.runner == "beam":
        options = beam_runner.parse_options(values.beam_options or "", num_workers, output)
        return functools.partial(beam_runner.run, options=options)
    _refuse(values, ["beam_options"], "needs --runner=beam.")
    return functools.partial(local_runner.run, num_workers=num_workers)


def _refuse(values: flags.FlagValues, names: list[str], reason: str) -> None:
    for name in names:
        if command.given(values, name) and values[name].value:
            raise InputError(f"--{name} {reason}")


def _check_counts(counts: Counter[str], settings: RecordSettings) -> None:
    if not counts["tokens"]:
        raise InputError("The corpus holds only characters that the tokenizer drops. Check its encoding.")
    if not counts["records"]:
        raise InputError(f"--recipe={settings.recipe} needs documents of two sentences or more. Check the format.")


def _report(counts: Counter[str], outputs: list[str], settings: RecordSettings) -> None:
    records, tokens = counts["records"], counts["tokens"]
    log.info(
        f"Read {counts['documents']:,} document{'s' * (counts['documents'] > 1)}, {counts['sentences']:,} sentences "
        f"and {tokens:,} tokens, {counts['unknown_tokens'] / tokens:.2%} of them [UNK]."
    )
    masked = counts["predictions"] / counts["record_tokens"]
    masks = f", {masked:.1%} of them to predict" if RECIPES[settings.recipe].uses_stored_masks else ""
    log.info(
        f"Wrote {records:,} records to {outputs[0] if len(outputs) == 1 else f'{len(outputs):,} files'}: "
        f"{counts['record_tokens'] / records:.1f} tokens long on average{masks}."
    )
    if records < len(outputs):
        log.info(f"{len(outputs) - records:,} files are empty, for lack of records. `pretrain` skips them.")
    if not settings.pairs:
        return

    random_share = counts["random_next"] / records
    held = (counts["record_tokens"] - 3 * records) / (tokens * settings.dupe_factor)  # less [CLS] and each [SEP]
    if settings.pairs == "order" and held < 0.7:
        log.warning(
            f"The records hold {held:.0%} of the text: a pair needs two sentences of one document, and room. "
            "Keep blank lines between documents only, or raise --max_seq_length."
        )
    other = "swapped" if settings.pairs == "order" else "random"
    log.info(f"Next sentence: {1 - random_share:.1%} true, {random_share:.1%} {other}.")
    if faults := pair_faults.in_counts(counts, settings):  # the user asked for pairs, or the trial missed this
        alone = f", or {_MASKED_LM_ALONE}" if settings.pairs == "next" else ""
        log.warning(f"{' '.join(faults)} Check --input_format and the blank lines, or raise --max_seq_length{alone}.")


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
