"""`prepare --model`: records in another tokenizer than BERT's, and the copy of it that travels with them."""

import json
import shutil

import pytest
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.records.manifest import read_manifest, read_manifest_tokenizer
from tests import toys
from tests.conftest import FIXTURES

MODELS = FIXTURES / "families-v1"
SENTENCES = ["The film was good.", "Ann left Oslo.", "南京很好。", "南京很好。"]


@pytest.fixture
def prepare(cli, saved, tmp_path):
    def run(model, status=0, **flags):
        corpus = saved("corpus.txt", "\n".join([*SENTENCES, ""] * 2))
        flags = {
            "input_file": corpus,
            "output_file": tmp_path / "out/all",
            "model": model,
            "max_seq_length": 64,
        } | flags
        return cli("prepare", status=status, **flags).err

    return run


def records(path):
    examples = (tf.train.Example.FromString(own.numpy()).features.feature for own in tf.data.TFRecordDataset(str(path)))
    return [{name: list(own.int64_list.value) for name, own in example.items()} for example in examples]


def test_a_record_holds_the_ids_of_the_running_text_and_masks_whole_words(prepare, tmp_path):
    prepare(MODELS / "modernbert", do_whole_word_mask=True, short_seq_prob=0, masked_lm_prob=0.3, num_workers=1)
    tokenizer = bert_tf.Tokenizer.from_pretrained(MODELS / "modernbert")
    text = "The film was good. Ann left Oslo.南京很好。南京很好。"
    whole, masked_words = tokenizer.encode(text), set()
    for record in records(tmp_path / "out/all"):
        ids = record["input_ids"][: sum(record["input_mask"])]
        hidden = {
            place: own
            for place, own in zip(record["masked_lm_positions"], record["masked_lm_ids"], strict=True)
            if place
        }
        assert [hidden.get(place, own) for place, own in enumerate(ids)] == whole.ids and not any(record["segment_ids"])
        covered = {at for place in hidden for at in range(*whole.offsets[place])}
        for word in ("film", "Oslo", "南京"):
            own = {*range(text.index(word), text.index(word) + len(word))}
            assert own <= covered or not own & covered
            masked_words |= {word} if own <= covered else set()
    assert len(masked_words) == 3


def test_a_new_model_takes_the_tokenizer_that_lies_beside_the_records(prepare, cli, tmp_path):
    source = shutil.copytree(MODELS / "xlm-roberta", tmp_path / "source")
    assert "--recipe=roberta" in prepare(source)
    expected = bert_tf.Tokenizer.from_pretrained(source).encode(*SENTENCES[1:3])
    shutil.rmtree(source)
    flags = toys.write_model_files(tmp_path, num_hidden_layers=1, max_position_embeddings=64) | {"vocab_file": ""}
    cli(
        "pretrain",
        input_file=tmp_path / "out/*",
        output_dir=tmp_path / "run",
        num_train_steps=1,
        train_batch_size=2,
        xla=False,
        **flags,
    )
    assert bert_tf.Tokenizer.from_pretrained(tmp_path / "run").encode(*SENTENCES[1:3]) == expected
    other = {"init_checkpoint": MODELS / "mpnet", "output_dir": tmp_path / "other"}
    assert "--model=" in cli("pretrain", input_file=tmp_path / "out/*", status=2, **other).err


def test_a_berts_records_are_those_of_its_vocabulary_and_keep_its_rules(prepare, tmp_path):
    toys.model().save(model := tmp_path / "model")
    prepare(model)
    prepare("", vocab_file=model / "vocab.txt", output_file=tmp_path / "plain/all")
    assert {p.name: p.read_bytes() for p in (tmp_path / "out").iterdir()} == {
        p.name: p.read_bytes() for p in (tmp_path / "plain").iterdir()
    }
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenize_chinese_chars": False}))
    prepare(model)
    assert not resolve(model).tokenizer.split_chinese
    assert not read_manifest_tokenizer(tmp_path / "out/all", read_manifest(tmp_path / "out/all")).split_chinese


def test_the_tokenizer_files_of_an_earlier_run_are_not_read(prepare, tmp_path):
    prepare(MODELS / "distilbert")  # which leaves a vocab.txt
    prepare(MODELS / "modernbert")
    (tmp_path / "out/all.added_tokens.json").write_text('{"mrna": 9}')
    tokenizer = read_manifest_tokenizer(tmp_path / "out/all", read_manifest(tmp_path / "out/all"))
    assert tokenizer.vocabulary == bert_tf.Tokenizer.from_pretrained(MODELS / "modernbert").vocabulary


def test_a_left_to_right_model_gets_its_own_recipe(prepare):
    assert "--recipe=gpt" in prepare(FIXTURES / "models-v1/left_to_right")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"next_sentence": True}, "Drop --next_sentence"),
        ({"recipe": "albert"}, "Drop --recipe"),
        ({"vocab_file": "v"}, "either"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(prepare, flags, message):
    assert message in prepare(MODELS / "distilbert", status=2, **flags)
