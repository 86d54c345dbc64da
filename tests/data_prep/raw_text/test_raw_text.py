"""`pretrain` on raw text. Most tests stop where training would begin, and look at what it would be given."""

import dataclasses
import gzip
import itertools
import random
import shutil
import sys
import types
from pathlib import Path

import pytest

import bert_tf
from bert_tf.api.pretraining import _input
from bert_tf.data.records.manifest import read_manifest
from bert_tf.data.records.record_reader import Records
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.devices import choose
from bert_tf.training import pretraining
from bert_tf.training.run_folder import RunFolder
from data_prep.corpus.documents import Chunk
from data_prep.raw_text import held_out, inputs
from tests import toys
from tests.conftest import FIXTURES

STORED = FIXTURES / "text-v1"
RECORDS = FIXTURES / "records-v1/tiny.tfrecord"
WORDS = ["the", "a", "good", "bad", "film", "river", "runs", "sea", "cold", "long", "night", "story"]


def documents(count, seed=0):
    """Each sentence begins with its document's name."""
    rng = random.Random(seed)
    for number in range(count):
        yield "\n".join(f"Doc{seed}x{number} {' '.join(rng.choices(WORDS, k=6))}." for _ in range(12))


def write(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(texts) + "\n")
    return path


def names_in(path):
    """The documents that some record has a whole name of."""
    records = Records(str(path), "")
    vocabulary = records.tokenizer_and_casing()[0].vocabulary
    texts = (" ".join(vocabulary[id] for id in row if id >= 0) for row in records.first_texts(10**5))
    return {word for text in texts for word in text.replace(" ##", "").split() if word.startswith("doc")}


@pytest.fixture
def given(monkeypatch):
    """Stands in for training, and keeps its arguments."""
    seen = types.SimpleNamespace()

    def stop(input_file, eval_file, checkpoint, options, devices, run, **_):
        seen.train, seen.eval, seen.choices = input_file, eval_file, run.choices
        seen.model = checkpoint(*Records(input_file or eval_file, "").tokenizer_and_casing())
        seen.eval_manifest = eval_file and read_manifest(eval_file)

    monkeypatch.setattr(pretraining, "pretrain", stop)
    monkeypatch.setattr("bert_tf.api.models.loaded", lambda *_: None)
    return seen


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """The command of a run on text that was stopped at step 4 of 8, in a copy of its folder."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    steps = {"num_train_steps": 8, "train_batch_size": 3, "eval_steps": 4, "iterations_per_loop": 1, "xla": False}
    model = {"bert_config_file": "bert_config.json", "max_seq_length": 16, "dupe_factor": 1}
    text = {"input_file": "notes.txt.gz", "eval_file": "held_out.txt"}
    return {"output_dir": "run", "keep_best": False, **text, **model, **steps}


@pytest.mark.slow
def test_a_notebooks_three_calls(tmp_path):
    config = toys.write_model_files(tmp_path, num_hidden_layers=1)["bert_config_file"]
    model = bert_tf.pretrain(train=documents(100), bert_config_file=config, num_train_steps=30, xla=False)
    (answer,) = model.predict(["the good film [MASK]"])
    assert answer["masks"][0][0]["score"] > 2 / len(toys.VOCABULARY)
    rows = [("a good film", "good"), ("the good story", "good"), ("a bad film", "bad"), ("the bad story", "bad")] * 2
    steps = {"auto": False, "num_train_steps": 40, "learning_rate": 0.02, "max_seq_length": 16, "xla": False}
    classifier = bert_tf.fine_tune(model, train=rows, output_dir=tmp_path / "run", **steps)
    assert [answer["label"] for answer in classifier.predict(["a good film", "the bad story"])] == ["good", "bad"]
    (command,) = RunFolder(tmp_path / "run").record["commands"]
    assert command["command"].startswith("bert_tf.fine_tune(name=<Predictor>, train=<list of 8>, ")


def test_a_version_1_run_on_text_resumes_with_its_records(cli, stopped):
    output = cli("pretrain", **stopped).err
    assert "Using the records in run/records" in output and "Resuming at step 4" in output
    assert toys.trained_alike(Path("run"), STORED / "finished")


def test_lost_records_are_made_again(cli, stopped, given):
    shutil.rmtree("run/records")
    cli("pretrain", **stopped | {"num_train_steps": 9000})
    counts = [read_manifest(folder / "run/records/train.tfrecord").counts for folder in (STORED, Path())]
    assert counts[0]["tokens"] == counts[1]["tokens"] and counts[0]["documents"] == counts[1]["documents"]
    assert given.model.tokenizer.vocabulary == bert_tf.Tokenizer.from_pretrained("run").vocabulary


def test_other_text_or_settings_are_refused_and_nothing_is_lost(cli, stopped):
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    other = write(Path("other.txt"), documents(3))
    for change, message in [
        ({"input_file": other}, "the text of --input_file differs"),
        ({"eval_file": other}, "the text of --eval_file differs"),
        ({"eval_file": "", "do_eval": True, "bert_config_file": ""}, "held out nothing but its --eval_file"),
        ({"max_seq_length": 20}, "max_seq_length was 16 and is now 20"),
        ({"recipe": "roberta"}, "recipe was 'fast' and is now 'roberta'"),
        ({"vocab_file": FIXTURES / "run-v1/start/vocab.txt"}, "the vocabulary differs"),
        ({"input_file": write(Path("empty.txt"), []), "overwrite": True}, "there is no text in empty.txt"),
    ]:
        assert message in cli("pretrain", status=2, **stopped | change).err
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_overwrite_replaces_or_clears_the_records_and_spares_the_users_files(cli, stopped, given):
    Path("run/records/mine.txt").write_text("mine")
    other = {"input_file": write(Path("other.txt"), documents(3)), "eval_file": ""}
    cli("pretrain", overwrite=True, **stopped | other)
    assert read_manifest(given.train).counts["documents"] == 3 and not Path("run/records/eval.tfrecord").exists()
    RunFolder("run").clear_old_files(overwrite=True)  # as any other training command does
    assert [path.name for path in Path("run/records").iterdir()] == ["mine.txt"]

    Path("run/records/train.tfrecord").write_text("mine")
    assert "no run wrote what is there" in cli("pretrain", overwrite=True, status=2, **stopped).err
    assert Path("run/records/train.tfrecord").read_text() == "mine"


def test_whole_documents_are_held_out_with_their_copies_and_the_run_is_no_corpus(cli, given, tmp_path):
    write(tmp_path / "a.txt", documents(150))
    write(tmp_path / "copies.txt", map(str.upper, documents(150)))
    write(tmp_path / "run/diary.txt", documents(5, seed=1))
    flags = {"input_file": tmp_path, "output_dir": tmp_path / "run", "time_limit": "2m", "dupe_factor": 1}
    output = cli("pretrain", next_sentence=False, **flags).err
    assert "--auto chose --model_size=tiny --vocab_size=1024" in output
    assert given.model.config.hidden_size == 128 and given.choices["vocab_size"] == 1024
    trained, held = names_in(given.train), names_in(given.eval)
    counts = read_manifest(given.train).counts["documents"], given.eval_manifest.counts["documents"]
    assert counts[0] == 300 - 2 * counts[1] and 8 <= counts[1] <= 10
    whole = {f"doc0x{number}" for number in range(10, 150)}  # a record's end may cut a name down to a shorter one
    assert trained | held >= whole and not trained & held & {f"doc0x{number}" for number in range(15, 150)}
    assert "Using the records" in cli("pretrain", next_sentence=False, **flags).err


def test_a_quoted_passage_is_dropped_and_a_common_phrase_is_not():
    long, short = "This sentence is long enough to be in two documents only as a quotation.", "Thank you."
    other = Chunk(1, [long, short, "Words of its own. " * 10])
    kept = held_out.without([other, Chunk(2, [short, long.upper(), "A revision."])], [Chunk(0, [long, short])])
    assert list(kept) == [Chunk(1, other.sentences[1:])]


def test_one_document_leaves_holding_out_to_the_records_and_has_no_pairs(cli, given, tmp_path):
    text = write(tmp_path / "book.txt", ["\n".join(documents(100))])
    assert "too few distinct documents" in cli("pretrain", input_file=text, output_dir=tmp_path / "run").err
    assert given.eval is None and not read_manifest(given.train).next_sentence


def test_a_starting_model_gives_the_vocabulary_and_a_table_the_text(cli, given, tmp_path):
    rows = "".join(f'{number};"{text} é"\n' for number, text in enumerate(documents(9)))
    (table := tmp_path / "notes.csv").write_text("id;body\n" + rows, "cp1252")
    start = FIXTURES / "models-v1/pretraining"
    flags = {"input_file": table, "text_field": "body", "encoding": "cp1252", "init_checkpoint": start}
    cli("pretrain", output_dir=tmp_path / "run", **flags)
    manifest, model = read_manifest(given.train), given.model
    assert (manifest.counts["documents"], manifest.vocab_size) == (9, len(model.tokenizer.vocabulary))
    assert manifest.max_seq_length == model.config.max_position_embeddings < 128
    assert "gives one. Drop it" in cli("pretrain", output_dir=tmp_path / "run", vocab_size=99, status=2, **flags).err


def test_evaluation_text_is_not_trained_on_and_may_be_one_document(cli, given, tmp_path):
    write(tmp_path / "notes/a.txt", documents(9))
    dev = write(tmp_path / "notes/dev.txt", documents(1, seed=1))
    output = cli("pretrain", input_file=tmp_path / "notes", eval_file=dev, output_dir=tmp_path / "run").err
    assert "skips 1 document whose text is also in --eval_file" in output
    assert names_in(given.train) >= {"doc0x8"} and "doc1x0" in names_in(given.eval) - names_in(given.train)
    assert given.eval_manifest.next_sentence
    flags = {"input_file": dev, "eval_file": dev, "output_dir": tmp_path / "other"}
    assert "none of it would be held out" in cli("pretrain", status=2, **flags).err


def test_records_get_a_size_and_take_evaluation_text(cli, given, tmp_path):
    dev = write(tmp_path / "dev.txt", documents(2))
    cli("pretrain", input_file=RECORDS, eval_file=dev, output_dir=tmp_path / "run")
    assert given.choices == {"model_size": "tiny"} and given.train == str(RECORDS)
    ours, theirs = given.eval_manifest, read_manifest(RECORDS)
    assert (ours.max_seq_length, ours.vocab_sha256) == (theirs.max_seq_length, theirs.vocab_sha256)


def test_a_corpus_beyond_the_budget_is_read_in_part_from_every_file(cli, given, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SHARD_BYTES", 1000)
    for seed in range(3):
        write(tmp_path / f"notes/{seed}.txt", documents(100, seed))
    flags = {"input_file": tmp_path / "notes", "output_dir": tmp_path / "run", "max_text_mb": 0.012}
    assert "only a part of the text: --max_text_mb=0.012" in cli("pretrain", **flags).err
    assert {"doc0x0", "doc1x0", "doc2x0"} <= names_in(given.train)
    assert 24 <= read_manifest(given.train).counts["documents"] <= 30

    endless = ({"text": text} for text in itertools.cycle(documents(100)))
    bert_tf.pretrain(train=endless, output_dir=tmp_path / "endless", max_text_mb=0.012)
    assert 20 <= read_manifest(given.train).counts["documents"] <= 30


def test_a_run_stopped_while_it_prepares_starts_again(cli, given, tmp_path, monkeypatch):
    flags = {"input_file": write(tmp_path / "a.txt", documents(9)), "output_dir": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr("data_prep.corpus.preparing.write_outputs", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        cli("pretrain", status=130, **flags)
    assert not (tmp_path / "run").exists()
    write(tmp_path / "run/.records.partial/made/train.tfrecord", ["what SIGKILL leaves"])
    cli("pretrain", **flags)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["records"]


def test_wrong_input_is_named_before_anything_is_written(cli, tmp_path, monkeypatch):
    text, records = write(tmp_path / "a.txt", documents(3)), RECORDS.read_bytes()
    (tmp_path / "damaged").write_bytes(b"junk" * 3 + records[12:])
    (tmp_path / "packed.tfrecord.gz").write_bytes(gzip.compress(records))
    for flags, message in [
        ({"input_file": f"{RECORDS},{text}"}, "mixes records"),
        ({"input_file": tmp_path / "damaged"}, "damaged is not a record file"),
        ({"input_file": tmp_path / "packed.tfrecord.gz"}, "should hold uncompressed"),
        ({"input_file": RECORDS, "vocab_size": 99}, "--vocab_size is for training on raw text"),
        ({"input_file": text, "eval_file": RECORDS}, "the vocabulary is yet to be learned"),
        ({"input_file": text, "auto": False}, "a new one's shape with --model_size"),
    ]:
        assert message in cli("pretrain", output_dir=tmp_path / "run", status=2, **flags).err
    chief = dataclasses.replace(choose(), cluster=Cluster(workers=2))
    monkeypatch.setattr("run_scripts.shared_flags.devices", lambda *_, **__: chief)
    assert "several workers" in cli("pretrain", input_file=text, output_dir=tmp_path / "run", status=2).err
    assert not (tmp_path / "run").exists()


def test_python_tells_paths_from_documents(given, tmp_path):
    paths = [write(tmp_path / name, documents(2, seed)) for seed, name in enumerate(("a, b.txt", "c.txt"))]
    for train in (paths, map(str, paths), str(tmp_path / "*.txt"), list(documents(4))):
        bert_tf.pretrain(train=train, output_dir=tmp_path / "run", overwrite=True, verbose=False)
        assert read_manifest(given.train).counts["documents"] == 4
    for train, message in [(["notes/typo.txt"], "no file matches"), ([], "is empty"), (["A b.", None], "Document 2")]:
        with pytest.raises(bert_tf.InputError, match=message):
            bert_tf.pretrain(train=train)
    with pytest.raises(TypeError, match="no option 'time_limt'"):
        bert_tf.pretrain(train=paths, time_limt="1m")


def test_workers_do_not_run_the_users_script_again(given, tmp_path, monkeypatch):
    script = types.ModuleType("__main__")
    script.__file__ = str(write(tmp_path / "unguarded.py", ["raise SystemExit('run again')"]))
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setattr("data_prep.corpus.shards.SHARD_BYTES", 500)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    bert_tf.pretrain(train=documents(18), output_dir=tmp_path / "run")
    assert read_manifest(given.train).counts["documents"] == 18 and sys.modules["__main__"] is script


def test_a_listed_pattern_is_never_taken_for_a_document(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "我的 notes").mkdir()
    (tmp_path / "我的 notes/a.txt").write_text("Some text.")
    assert _input("train", ["我的 notes/*.txt"], "text") == "我的 notes/*.txt"
    assert list(_input("train", ["Rated 5* / good.", "b"], "text")) == ["Rated 5* / good.", "b"]
    with pytest.raises(bert_tf.InputError, match="'other notes' is no path"):
        _input("train", ["我的 notes/a.txt", "other notes"], "text")
