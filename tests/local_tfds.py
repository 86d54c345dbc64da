"""Builds TFDS data sets on disk from given rows, and keeps TFDS off the network."""

import csv

import numpy as np

# The features and label order of TFDS's glue configurations: (feature to file column, class names).
GLUE = {
    "rte": ({"sentence1": "sentence1", "sentence2": "sentence2"}, ["entailment", "not_entailment"]),
    "wnli": ({"sentence1": "sentence1", "sentence2": "sentence2"}, ["not_entailment", "entailment"]),
    "sst2": ({"sentence": "sentence"}, ["negative", "positive"]),
    "mnli": ({"premise": "sentence1", "hypothesis": "sentence2"}, ["entailment", "neutral", "contradiction"]),
}


def go_offline(monkeypatch):
    """Closes each of TFDS's ways out, so that a download fails as it would with no network. Call it first."""
    from tensorflow_datasets.core import community
    from tensorflow_datasets.core.download import download_manager
    from tensorflow_datasets.core.utils import gcs_utils

    def refuse(*_, **__):
        raise ConnectionError("the tests have no network")

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(gcs_utils, "exists", lambda path: False)
    monkeypatch.setattr(community, "community_register", refuse)
    for method in ("download", "download_and_extract", "download_checksums", "download_kaggle_data"):
        monkeypatch.setattr(download_manager.DownloadManager, method, refuse)


def build(data_dir, name, features, splits, version="2.0.0"):
    """Stores `splits`, a list of examples for each split's name, as the data set `name`, such as "glue/rte"."""
    import tensorflow_datasets as tfds

    name, _, config = name.partition("/")
    tfds.disable_progress_bar()
    tfds.dataset_builders.store_as_tfds_dataset(
        name=name,
        config=config or None,
        version=version,
        data_dir=data_dir,
        features=tfds.features.FeaturesDict(features),
        split_datasets={split: list(enumerate(examples)) for split, examples in splits.items()},
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


def build_glue(data_dir, config, paths):
    """Builds glue/`config` as TFDS would from GLUE's files, given as a path for each split's name."""
    import tensorflow_datasets as tfds

    texts, classes = GLUE[config]

    def examples(path):
        with open(path, encoding="utf-8") as stream:
            for index, row in enumerate(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE)):
                label = row.get("gold_label", row.get("label", -1))
                label = label if label in classes else int(label)
                yield {feature: row[column] for feature, column in texts.items()} | {"label": label, "idx": index}

    features = {name: tfds.features.Text() for name in texts}
    features |= {"label": tfds.features.ClassLabel(names=classes), "idx": np.int32}
    build(data_dir, f"glue/{config}", features, {split: examples(path) for split, path in paths.items()})
