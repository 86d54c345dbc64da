"""What every command shares: flag parsing, a quiet TensorFlow, and errors without a traceback."""

import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from absl import flags

from bert_tf import InputError, files, invocation, log
from bert_tf.checkpoints.resolving import is_part_of_model
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute.cluster import WorkerDone
from bert_tf.options import Option
from bert_tf.progress import showing

DefineFlags = Callable[[flags.FlagValues], None]
Main = Callable[[flags.FlagValues], int | None]  # it may return an exit status other than 0
_FLAG_TYPES = {bool: "bool", int: "integer", float: "float", str: "string", tuple: "list"}


def run(
    usage: str | None, define_flags: DefineFlags, main: Main, argv: Sequence[str] | None = None, program: str = ""
) -> int:
    """Runs a command and returns its exit status. `program` is what the user typed before the flags.

    Words that are not flags go to the command's `--text` list, if it defines one.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    values = flags.FlagValues()
    define_flags(values)
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
        return show(f"{usage}\n{_describe(values)}")

    prepare_process()
    program = program or shlex.join(["python", sys.argv[0]])
    with invocation.running(f"{program} {shlex.join(arguments)}"), showing(sys.stderr):
        return _exit_status(main, values, arguments)


def show(text: str) -> int:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        return _reader_has_left()
    return 0


def _reader_has_left() -> int:
    """Ends quietly when the reader of a pipe, such as `head`, has closed it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141


def _exit_status(main: Main, values: flags.FlagValues, arguments: list[str]) -> int:
    try:
        _parse(values, arguments)
        return main(values) or 0
    except InputError as error:
        log.error("%s", error)
        return 2
    except BrokenPipeError:
        return _reader_has_left()
    except OSError as error:
        log.error("%s. Check the path, its permissions and the free space.", error)
        return 2
    except WorkerDone:
        log.info("This worker is done. The chief writes the results.")
    except KeyboardInterrupt as interrupt:
        log.error(str(interrupt) or "Interrupted.")
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return 0


def require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise InputError(f"--{name} is required. {values[name].help}")


def given(values: flags.FlagValues, name: str) -> bool:
    return bool(values[name].present)


def refuse(values: flags.FlagValues, names: Sequence[str], reason: str) -> None:
    for name in names:
        if given(values, name) and values[name].value:
            raise InputError(f"--{name} {reason}")


def define_options(values: flags.FlagValues, options: Mapping[str, Option], *left_out: str, **defaults: Any) -> None:
    for name, option in options.items():
        default = defaults.get(name, None if option.inferred or option.default == () else option.default)
        choices = [option.choices] if option.choices else []
        if name not in left_out:
            define: Any = flags.DEFINE_enum if choices else getattr(flags, f"DEFINE_{_FLAG_TYPES[option.kind]}")
            define(name, default, *choices, option.help, flag_values=values)


def given_options(values: flags.FlagValues, options: Mapping[str, Option]) -> dict[str, Any]:
    """Returns the options that the user typed. The others are left to their defaults, the data or the model."""
    typed = (option for name, option in options.items() if name in values and given(values, name))
    return {option.name: option.from_flag(values[option.name].value) for option in typed}


def define_tfds(values: flags.FlagValues) -> None:
    flags.DEFINE_string("tfds_name", None, "A TensorFlow Datasets name, in place of files.", values)
    flags.DEFINE_string("tfds_data_dir", None, "Where TensorFlow Datasets keeps its data.", values)


def define_table_options(values: flags.FlagValues, *names: str) -> None:
    define_options(values, {name: TableOptions.options()[name] for name in names})


def table_options(values: flags.FlagValues) -> TableOptions:
    return TableOptions(**given_options(values, TableOptions.options()))


def check_output(output_file: str | None, *inputs: str) -> None:
    if output_file and any(files.is_within(output_file, path) for path in inputs):
        raise InputError(f"--output_file: {output_file} is also an input. Write it elsewhere.")
    if output_file and is_part_of_model(output_file):
        raise InputError(
            f"--output_file: {output_file} belongs to the model beside it, which needs it. Write elsewhere."
        )


def _parse(values: flags.FlagValues, arguments: list[str]) -> None:
    try:
        words = values(["bert-tf", *arguments])[1:]
    except flags.Error as error:
        raise InputError(f"{error}\n--help lists the flags.") from error
    for name in values:  # a shell leaves the ~ of --output_dir=~/run alone
        if name.endswith(("_file", "_dir")) and isinstance(paths := values[name].value, str) and "~" in paths:
            values[name].value = ",".join(map(os.path.expanduser, paths.split(",")))
        if name.endswith(("_file", "data_dir")) and values[name].value:
            invocation.current().inputs[name] = str(values[name].value)
    if words and "text" in values:
        values["text"].value = [*(values.text or []), *words]
    elif words:
        raise InputError(
            f"{words[0]!r} is not a flag. Write flags as --name=value, and quote a pattern so that the shell "
            "does not expand it."
        )


def _describe(values: flags.FlagValues) -> str:
    lines = []
    for flag in (flag for group in values.flags_by_module_dict().values() for flag in group):
        default = "" if flag.default is None else f"={flag.default_unparsed}"
        lines += [f"  --{flag.name}{default}", flags.text_wrap(flag.help, 100, indent=" " * 6)]
    return "\n".join(lines)


def prepare_process() -> None:
    """Sets up TensorFlow's environment. Commands do not import TensorFlow until they need it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "8")  # by default, 64 MB come with each block of records
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        for name in ("tensorflow", "absl", "huggingface_hub"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
        warnings.filterwarnings("ignore", module="keras|tensorflow")
