"""TensorFlow Datasets as plain Python values. A data set that is already built is opened without the network."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bert_tf import InputError, log

_WIKIPEDIA_NEEDS = ("apache_beam", "mwparserfromhell", "mwxml")
_PREPARED_WIKIPEDIA = (
    "Use a prepared copy: `gcloud storage ls gs://tfds-data/datasets/wikipedia` lists them. Give "
    "--tfds_data_dir=gs://tfds-data/datasets, or copy one to wikipedia/ in a folder of your own."
)


def split_names(name: str, data_dir: str | None) -> list[str]:
    return list(_builder(name, data_dir).info.splits)


def read_split(name: str, split: str, data_dir: str | None) -> Iterator[dict[str, Any]]:
    """Streams examples in stored order. A class label comes as its name, or None if withheld."""
    builder = _builder(name, data_dir)
    try:
        dataset = builder.as_dataset(split=split, shuffle_files=False)
    except (KeyError, ValueError) as error:
        splits = ", ".join(builder.info.splits)
        raise InputError(f"--tfds_name={name} has no split {split!r}. It has {splits}.") from error
    return _examples(builder, dataset)


def _examples(builder: Any, dataset: Any) -> Iterator[dict[str, Any]]:
    import tensorflow as tf

    try:
        for example in _library().as_numpy(dataset):
            yield _plain(example, builder.info.features)
    except (tf.errors.DataLossError, tf.errors.NotFoundError, tf.errors.FailedPreconditionError) as error:
        raise InputError(f"{builder.data_dir} is damaged or incomplete. Remove it, to have it built again.") from error


def _library() -> Any:
    try:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError as error:
        raise InputError(
            f"--tfds_name needs TensorFlow Datasets ({error}). Run: pip install tensorflow-datasets importlib-resources"
        ) from error
    # Some releases ask Google's bucket about every data set, which takes minutes to fail offline.
    gcs_utils._is_gcs_disabled = True
    return tfds


def _builder(name: str, data_dir: str | None) -> Any:
    tfds = _library()
    from tensorflow_datasets.core import naming, read_only_builder, registered

    try:
        parsed, _ = naming.parse_builder_name_kwargs(name)
    except ValueError as error:
        raise InputError(f"--tfds_name={name} is not a TFDS name. Write it as in glue/mrpc or squad/v1.1.") from error
    if parsed.namespace:
        raise InputError(f"--tfds_name={name} is a community data set, which runs downloaded code. Give it as files.")
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except registered.DatasetNotFoundError:
        log.info("%s is not built in %s yet.", name, data_dir or "TFDS's folder")
    is_wikipedia = parsed.name == "wikipedia"
    if is_wikipedia and not all(map(importlib.util.find_spec, _WIKIPEDIA_NEEDS)):  # before it downloads the dump
        raise InputError(
            f"--tfds_name={name} is not built. Building it needs {', '.join(_WIKIPEDIA_NEEDS)}, and a dump that "
            f"Wikimedia still has. {_PREPARED_WIKIPEDIA}"
        )
    try:
        builder = tfds.builder(name, data_dir=data_dir, try_gcs=False)
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(
            f"--tfds_name={name} is neither built in {data_dir or 'the default folder'} nor known to TFDS. "
            "Check its name, configuration and version in TFDS's catalog, as in glue/mrpc."
        ) from error
    try:
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # each data set's own code runs here, and fails in its own way
        advice = f"Check the network, or build it elsewhere and copy it to {builder.data_dir}."
        raise InputError(
            f"--tfds_name={name} could not be downloaded and built ({error!s:.300}). "
            + (_PREPARED_WIKIPEDIA if is_wikipedia else advice)
        ) from error
    return builder


def _plain(value: Any, feature: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item, feature[name]) for name, item in value.items()}
    if hasattr(value, "to_list"):  # a ragged tensor
        value = value.to_list()
    if isinstance(value, list) or np.ndim(value):
        return [_plain(item, feature) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if names := getattr(feature, "names", None):  # a sequence passes on the attributes of what it holds
        return names[value] if value >= 0 else None
    if isinstance(value, np.floating):
        return float(str(value))  # 3.8, as the source had it, rather than float32's 3.799999952
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
