"""Writes a model's vectors: one per token in JSON Lines, as the original does, or one per text in a .npy array.

bert-tf features --model=google-bert/bert-base-uncased --input_file=texts.txt --output_file=tokens.jsonl --layers=-1,-2
bert-tf features --model=sentence-transformers/all-MiniLM-L6-v2 --input_file=texts.txt --output_file=vectors.npy
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from absl import flags

from bert_tf import InputError, files, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets.inputs import features_row, is_table, read_inputs
from bert_tf.data.tables.columns import Columns
from bert_tf.modeling.config import parse_layers
from bert_tf.prediction.output.destination import JSON, JSON_LINES, Destination
from bert_tf.prediction.vectors import Vectors
from bert_tf.progress import Progress
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.embedding.task import Embedding, TokenStates, embedding_of
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.supervised import LAYERS_HELP
from data_prep import command
from run_scripts import shared_flags
from run_scripts.runtime import start_tensorflow

_ORIGINAL_LENGTH = 128
_FOR_TEXT_VECTORS = ("pooling", "prompt", "prompt_name", "dimensions")


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_trained_model(values)
    flags.DEFINE_alias("init_checkpoint", "model", values)
    flags.DEFINE_string("input_file", None, "A table, or one text per line. ' ||| ' splits a pair.", values)
    flags.DEFINE_enum("input_format", None, ["lines", "table"], "By default, detected from the file.", values)
    flags.DEFINE_string("output_file", None, "JSON Lines of token vectors, or a .npy file of text vectors.", values)
    layers_help = f"The layers to write. For .npy, by default the last alone. {LAYERS_HELP}"
    flags.DEFINE_list("layers", "-1,-2,-3,-4", layers_help, values)
    flags.DEFINE_string("pooling", None, "For .npy: mean, cls, max, etc. By default, the model's or mean.", values)
    flags.DEFINE_string("prompt", None, "For .npy, a prefix for each text. By default, the model's.", values)
    flags.DEFINE_string("prompt_name", None, "The name of a prompt stored with the model, such as query.", values)
    dimensions_help = "For .npy, keep each vector's first N numbers, and normalize it again."
    flags.DEFINE_integer("dimensions", None, dimensions_help, 1, None, values)
    flags.DEFINE_integer("max_seq_length", None, "By default 128 or, for .npy, the model's.", 4, None, values)
    flags.DEFINE_integer("batch_size", 32, "The batch size.", 1, None, values)
    command.define_table_options(values, "text_column", "text_pair_column", "encoding", "delimiter")
    flags.DEFINE_bool("use_tpu", False, "Run on the TPU in --master, or the local one.", values)
    flags.DEFINE_string("master", None, "With --use_tpu, the TPU's name or grpc:// address.", values)
    flags.DEFINE_integer("num_tpu_cores", 8, "An original BERT flag. Ignored: all cores are used.", 1, None, values)
    flags.DEFINE_bool("use_one_hot_embeddings", False, "An original BERT flag. Ignored.", values)


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "input_file", "output_file")
    destination = Destination(values.output_file, [".npy"])
    pooled = destination.format == ".npy"
    if destination.format == JSON and _is_originals_line(values):
        log.info("This is a command line of the original BERT's, so the .json file holds JSON Lines, as it does there.")
        destination.format = JSON_LINES
    if not files.exists(values.input_file):
        raise InputError(f"--input_file: {values.input_file} does not exist. Check the path.")
    command.check_output(values.output_file, values.input_file)
    if not pooled and (stray := [name for name in _FOR_TEXT_VECTORS if values[name].value]):
        raise InputError(f"--{stray[0]} is for a vector for each text. Name an --output_file that ends in .npy.")
    if not values.layers:
        raise InputError("--layers is empty. Name some, as in --layers=-1,-2.")
    values["layers"].value = parse_layers(values.layers)
    devices = None
    if values.use_tpu:
        start_tensorflow()
        from bert_tf.distribute.devices import choose

        devices = choose(tpu=values.master or "", dtype=values.dtype)
    checkpoint = shared_flags.trained_checkpoint(values)
    task = _text_task(values, checkpoint) if pooled else _token_task(values, checkpoint)
    rows = _rows(values, checkpoint)
    if (first := next(rows, None)) is None:
        raise InputError(f"{values.input_file} has no texts. Give it a text on each line, or in each row.")
    rows = itertools.chain([first], rows)
    vectors = Vectors.load(checkpoint, task, values.batch_size, values.dtype, devices)
    if pooled:
        count, cut = _write_array(destination, vectors, rows)
    else:
        count, cut = _write_tokens(destination, vectors, rows, values.layers)
    what = f"vectors of {vectors.size} ({task.pooling}{', normalised' * task.normalize})" if pooled else "rows"
    log.info(f"Wrote {count:,} {what} to {values.output_file}; {cut:,} were cut to {task.max_seq_length} tokens.")


def _is_originals_line(values: flags.FlagValues) -> bool:
    """The original's extract_features.py needs both of these flags, and ours needs neither."""
    return bool(values.bert_config_file) and command.given(values, "init_checkpoint")


def _token_task(values: flags.FlagValues, checkpoint: Checkpoint) -> Embedding:
    config = checkpoint.require_config()
    if not command.given(values, "layers"):  # a small model has fewer than four
        values.layers = values.layers[: config.num_hidden_layers]
    length = values.max_seq_length or min(_ORIGINAL_LENGTH, config.max_position_embeddings)
    return TokenStates(max_seq_length=length, layers=values.layers)


def _text_task(values: flags.FlagValues, checkpoint: Checkpoint) -> Embedding:
    task = embedding_of(task_of(checkpoint)).with_pooling(values.pooling)
    task = task.replace(max_seq_length=values.max_seq_length or task.max_seq_length)
    task = task.of_encoder().replace(layers=values.layers) if command.given(values, "layers") else task
    task = task.with_dimensions(values.dimensions, checkpoint.require_config())
    return task.with_prompt(values.prompt, values.prompt_name)


def _rows(values: flags.FlagValues, checkpoint: Checkpoint) -> Iterator[Row]:
    options = command.table_options(values)
    source, columns = options.open(values.input_file), options.columns
    if values.input_format:
        as_table = values.input_format == "table"
    elif source.suffix == ".txt" or _is_originals_line(values):  # as in the original, whatever its lines look like
        as_table = source.is_table or bool(columns.text or columns.text_pair)
    else:
        as_table = is_table(source, columns)
    if as_table:
        if columns.text and not columns.text_pair:  # one named column is the whole text
            columns = Columns(columns.text, "")
        wanted = RowFormat(may_pair=True, columns=tuple(checkpoint.settings.get("columns") or ()))
        yield from read_inputs(source, wanted, columns, layout="table")
        return
    tokenizer, blank = checkpoint.require_tokenizer(), 0
    for line in source.lines():
        blank += not line.strip()
        yield features_row(line, tokenizer)
    if blank:
        log.info(f"Blank lines in {source.path}: {blank:,}. Each gets a row, so that row and line numbers match.")


def _write_tokens(
    destination: Destination, vectors: Vectors, rows: Iterator[Row], layers: Sequence[object]
) -> tuple[int, int]:
    """Returns how many rows it wrote, and how many of them were cut to length. So does `_write_array`."""
    vocabulary, progress, count, cut = vectors.model.tokenizer.vocabulary, Progress("written", None), 0, 0

    def records() -> Iterator[Row]:
        nonlocal count, cut
        for count, text in enumerate(vectors.tokens(rows), 1):
            states = text.states.astype(float).round(6).reshape(len(text.ids), len(layers), -1).tolist()
            features = []
            for token, by_layer in zip(text.ids, states, strict=True):
                entries = [{"index": layer, "values": state} for layer, state in zip(layers, by_layer, strict=True)]
                features.append({"token": vocabulary[token], "layers": entries})
            cut += text.truncated
            progress.update(count, "rows")
            yield {"linex_index": count - 1, "features": features}  # the original's name

    destination.write_json(records(), ensure_ascii=True)
    return count, cut


def _write_array(destination: Destination, vectors: Vectors, rows: Iterator[Row]) -> tuple[int, int]:
    with destination.open() as out:

        def write_header(count: int) -> None:  # NumPy pads it, so that it has one length whatever the count
            out.seek(0)
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, vectors.size)}
            np.lib.format.write_array_header_1_0(out, header)

        write_header(0)
        count = cut = 0
        for part, truncated in vectors.texts(rows):
            out.write(part.astype("<f4").tobytes())
            count, cut = count + len(part), cut + truncated
        write_header(count)
    return count, cut


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
