"""Writes a trained model for serving, then reloads it to check that it gives the same answers.

bert-tf export --model=run --output_dir=served
bert-tf export --model=run --output_dir=fast --format=onnx --int8 --dev_file=dev.csv
bert-tf export --model=run --output_dir=mobile --format=litert --int8
"""

import os
import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import InputError, files
from data_prep import command
from run_scripts import shared_flags, trimming
from run_scripts.runtime import start_tensorflow

FORMATS = ["saved_model", "litert", "onnx", "keras_hub", "google", "model_folder"]
_ONLY_FOR = {
    "int8": ["litert", "onnx"],
    "fuse": ["onnx"],
    "dimensions": ["saved_model", "litert", "onnx", "model_folder"],
    "version": ["saved_model"],
    "text_signature": ["saved_model"],
}


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_model(values)
    flags.DEFINE_string("output_dir", None, "The folder to write.", values)
    flags.DEFINE_enum("format", "saved_model", FORMATS, "The export's format.", values)
    flags.DEFINE_bool("encoder_only", False, "Export only the encoder, without the task's heads.", values)
    dimensions_help = "Keep the first N numbers of each text's vector, and normalize it again."
    flags.DEFINE_integer("dimensions", None, dimensions_help, 1, None, values)
    trimming.define_flag(values, "the model's")
    flags.DEFINE_bool("int8", False, "litert, onnx: quantize weights to int8, a quarter of the size.", values)
    flags.DEFINE_bool("fuse", None, "onnx: use ONNX Runtime's fused kernels. --nofuse suits other runtimes.", values)
    flags.DEFINE_string(
        "dev_file", None, "Labelled rows on which to compare the export's score with the model's.", values
    )
    shared_flags.define_labelled_file(values)
    flags.DEFINE_integer("version", None, "saved_model: write OUTPUT_DIR/N, for TensorFlow Serving.", 0, None, values)
    text_help = "saved_model: take raw text too. By default, if tensorflow-text is installed and the task allows."
    flags.DEFINE_bool("text_signature", None, text_help, values)
    flags.DEFINE_enum("long_text", None, ["cut"], "Truncate long texts, even if the model reads windows.", values)
    flags.DEFINE_bool("overwrite", False, "Replace an export that is in --output_dir. Other files stay.", values)


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "output_dir")
    for name, formats in _ONLY_FOR.items():
        if command.given(values, name) and values.format not in formats:
            raise InputError(f"--{name} applies to --format={' or '.join(formats)}, not to {values.format}. Drop it.")
    if values.labels and values.dev_file is None:
        raise InputError("--labels says how to read --dev_file, and renames nothing in the export. Drop it.")
    folder = os.path.expanduser(values.output_dir)
    if values.version is not None:
        if files.exists(files.join(folder, "saved_model.pb")):
            raise InputError(f"{folder} is a SavedModel itself. For --version, choose another --output_dir.")
        folder = files.join(folder, str(values.version))
    sample = trimming.sample(values)
    start_tensorflow()
    checkpoint = shared_flags.checkpoint(values, values.model)
    dev = None if values.dev_file is None else shared_flags.labelled_file(values, values.dev_file, checkpoint)
    if values.long_text:
        checkpoint.settings["long_text"] = None

    from bert_tf.export.exporting import export

    names = ("encoder_only", "dimensions", "int8", "text_signature", "fuse", "overwrite")
    options = {name: getattr(values, name) for name in names}
    export(checkpoint, folder, values.format, dev=dev, vocabulary_sample=sample, **options)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
