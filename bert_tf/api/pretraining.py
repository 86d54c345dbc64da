"""`bert_tf.pretrain`. It takes raw text, so this is the one file of the library that imports `data_prep`."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import InputError, files, invocation
from bert_tf.api import models
from bert_tf.api.calls import recorded
from bert_tf.api.inputs import listed
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.model_spec import MODEL_FLAGS, ModelSpec
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.options import DeviceOptions
from bert_tf.options import Option, take
from bert_tf.training.pretraining_options import PretrainingOptions
from data_prep.corpus import sample
from data_prep.corpus.options import ReadingOptions, TextOptions
from data_prep.raw_text import pretraining
from data_prep.raw_text.inputs import Input

Corpus = files.PathLike | Iterable[files.PathLike | Mapping[str, Any]]
_SWITCHES = {name: Option(name, bool, None, "") for name in ("verbose", "do_lower_case")}
_PATH = re.compile(r"(?!https?:)[!-~]*(/[!-~]*|\.[a-z]{2,7})")  # no spaces, and a slash or a file's suffix


@recorded
def pretrain(
    name: files.PathLike | Predictor | None = None,
    *,
    train: Corpus,
    dev: Corpus | None = None,
    output_dir: files.PathLike | None = None,
    **options: Any,
) -> Predictor:
    """Pretrains a new masked language model on raw text, or continues the pretraining of a trained one.

    Args:
        name: A name that `load` takes, or a loaded model. By default, a new model with a vocabulary learned from the
            text, each of a size that suits the text and `time_limit`.
        train: A file, folder or pattern, or a list of them, with text or records. Or an iterable of documents, such
            as a generator: each a string, or a dictionary with a "text".
        dev: What to evaluate on, in the same forms. By default, some documents of `train` are held out.
        output_dir: The run folder. Without one, nothing stays on disk unless you call `save`.
        options: The command's flags, such as `time_limit="10m"`, `model_size` or `max_seq_length`, and `verbose`.

    Returns:
        The trained model, as from `load`. It fills masks, and `fine_tune` takes it as its starting model.

    >>> model = bert_tf.pretrain(train="texts.txt", num_train_steps=2)  # for a real run, try time_limit="30m"
    """
    switches, given = take(options, _SWITCHES), take(options, PretrainingOptions.options())
    verbose, training = switches.pop("verbose", True), PretrainingOptions(**given, given=frozenset(given))
    text_flags = take(options, ReadingOptions.options() | TextOptions.options())
    model_flags = {flag: options.pop(flag) for flag in MODEL_FLAGS if flag in options} | switches
    device_options = take(options, DeviceOptions.options())
    if unknown := [*options, *given.keys() & {"num_train_epochs", "warmup_proportion"}]:
        raise TypeError(f"pretrain() has no option {unknown[0]!r}.")
    if Cluster.from_environment().workers > 1:
        raise InputError("TF_CONFIG names several workers, but pretrain runs on one. Use the bert-tf command.")

    with models.showing_progress(verbose):
        models.check_free(output_dir, training)
        field = text_flags.get("text_field", ReadingOptions.text_field)
        corpus, held_out = _input("train", train, field), None if dev is None else _input("dev", dev, field)
        stored = name._checkpoint() if isinstance(name, Predictor) else resolving.resolve(name) if name else None
        spec = ModelSpec.from_flags(stored, **model_flags)
        with models.run_folder(output_dir, device_options) as (run, placement):
            model = pretraining.pretrain(corpus, held_out, spec, text_flags, training, placement, run)
            return models.loaded(run, model)


def sample_texts(name: str, data: Corpus, table: TableOptions) -> Iterable[str]:
    """Returns the texts of an argument that takes a corpus, as `train` does."""
    found = _input(name, data, ReadingOptions.text_field)
    return sample.sentences(found, name, table.encoding, table.columns.text) if isinstance(found, str) else found


def _input(name: str, data: Any, field: str) -> Input:
    """Returns the patterns, separated by commas, or else the documents."""
    if isinstance(data, str | os.PathLike):
        if not (pattern := os.path.expanduser(data)) or "\n" in pattern:
            raise InputError(f"{name} is a string, so it must be a path. Put documents in a list.")
        return pattern
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes):
        raise InputError(f"{name} is of type {type(data).__name__}. Give paths, or an iterable of documents.")
    items, paths = iter(listed(data) if hasattr(data, "columns") else data), list[Any]()
    for item in items:
        if not _is_path(item):
            if found := next((path for path in paths if isinstance(path, os.PathLike) or _exists(path)), None):
                raise InputError(f"{name} lists the path {found}, but {item!r:.80} is no path. Give only one kind.")
            return _documents(name, itertools.chain(paths, [item], items), field)
        paths.append(item)
    if not paths:
        raise InputError(f"{name} is empty. Give paths or documents; a generator can be read only once.")
    # Commas separate patterns, so one in a name becomes a wildcard.
    names = (os.path.expanduser(path) for path in paths)
    patterns = ",".join(glob.escape(path).replace(",", "?") if "," in path else path for path in names)
    invocation.current().inputs[name] = patterns
    return patterns


def _is_path(item: Any) -> bool:
    """A mistyped path counts too, so that it is reported and not trained on."""
    if isinstance(item, str):
        return _exists(item) or bool(_PATH.fullmatch(item))
    return isinstance(item, os.PathLike)


def _exists(pattern: str) -> bool:
    """Whether a file has this name or, with a folder or a suffix in it, matches this pattern."""
    path = os.path.expanduser(pattern)
    may_be_pattern = "*" in path and "\n" not in path and bool(re.search(r"/|\.\w+$", path))
    return os.path.exists(path) or (may_be_pattern and any(glob.iglob(path)))


def _documents(name: str, items: Iterable[Any], field: str) -> Iterator[str]:
    for number, item in enumerate(items, 1):
        document = item.get(field) if isinstance(item, Mapping) else item
        if not isinstance(document, str):
            raise InputError(
                f"Document {number} of {name} is {item!r:.80}. It must be a string, or a dictionary with one as "
                f"{field!r}; text_field names another key."
            )
        yield document
