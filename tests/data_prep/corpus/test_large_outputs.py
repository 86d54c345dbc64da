"""Records for a bucket, with little room on the local disk. ram:// stands in for the bucket."""

import contextlib
import importlib.util
import shutil
import types
from collections import Counter

import pytest

from bert_tf import InputError, files
from bert_tf.data.datasets import tfds
from bert_tf.data.records.record_reader import Records
from data_prep.corpus import outputs, shuffle
from tests import local_tfds
from tests.data_prep.corpus import test_prepare
from tests.data_prep.corpus.test_prepare import counting_text, read

prepare, small_shards = test_prepare.prepare, test_prepare.small_shards
TEXT = counting_text([500] * 20)


def test_shards_hold_the_same_records_and_only_a_group_is_ever_local(prepare, small_shards, monkeypatch):
    @contextlib.contextmanager
    def local_copy(path, real=files.local_copy):
        with real(path) as local:
            held.append(held[-1] + (size := files.size(local)))
            yield local
            held.append(held[-1] - size)

    prepare(TEXT, "--output_file=whole/a")
    held, total = [0], files.size("whole/a")
    monkeypatch.setattr(shuffle, "GROUP_BYTES", total // 4)
    monkeypatch.setattr(files, "local_copy", local_copy)
    prepare(TEXT, "--output_file=ram://large/a", "--num_output_shards=3", "--num_workers=1")
    names = [f"ram://large/a-0000{number}-of-00003" for number in range(3)]
    whole, sharded = (Counter(map(bytes, read(*paths)["input_ids"])) for paths in (["whole/a"], names))
    assert whole == sharded and Records("ram://large/a*", "records").size == whole.total()
    assert 0 < max(held) < total / 2
    assert "another --num_output_shards" in prepare(TEXT, "--output_file=whole/a", "--num_output_shards=2", status=2)


def test_too_little_room_is_found_before_the_text_is_read(prepare, monkeypatch, said):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**5))
    assert "a larger disk in TMPDIR" in (error := prepare(TEXT, "--output_file=ram://small/a", status=2))
    assert "Detected" not in error
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=90 * 10**9))
    with pytest.raises(InputError, match=r"about 212.3 GB, but it has 90.0 GB free. Give --num_output_shards=208"):
        outputs.check_space(["ram://a"], 104 * 10**9)
    outputs.check_space([f"ram://{number}" for number in range(208)], 104 * 10**9)
    outputs.check_space(["a"], 104 * 10**9)
    assert "may take 416.0 GB" in said()


def test_wikipedia_is_to_be_had_prepared(tmp_path, monkeypatch):
    local_tfds.go_offline(monkeypatch)
    assert not importlib.util.find_spec("mwxml")
    with pytest.raises(InputError, match=r"needs apache_beam.*--tfds_data_dir=gs://tfds-data/datasets"):
        tfds.read_split("wikipedia/20230601.en", "train", str(tmp_path))
