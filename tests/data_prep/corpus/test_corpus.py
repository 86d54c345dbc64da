"""Reading corpora, and the pieces that records are made with."""

import bz2
import gzip
import json
import random
import shutil
import textwrap
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data.records.manifest import is_sidecar, read_manifest, read_manifest_tokenizer
from bert_tf.errors import InputError
from bert_tf.text.sentences import WINDOW, split_sentences
from data_prep.corpus import documents, formats, segments, shards, shuffle, tfrecord
from data_prep.corpus.documents import Chunk, read_chunks
from data_prep.corpus.sources import FileCorpus
from tests.conftest import FIXTURES

FIXTURE = FIXTURES / "records-v1"
DOCUMENTS = [
    ["The ferry leaves at six.", "Dr. Wu paid 3.50 today.", "Was it on time?"],
    ["The baker lights the oven.", "Salt & flour cost more now."],
]
LAYOUTS = {
    "sentences": "\n\n".join("\n".join(document) for document in DOCUMENTS),
    "paragraphs": "\n\n".join(" ".join(document) for document in DOCUMENTS),
    "jsonl": "".join(json.dumps({"id": 1, "text": " ".join(document)}) + "\n" for document in DOCUMENTS),
    "wikiextractor": "".join(
        f'<doc id="1" url="u" title="A &amp; B">\nA &amp; B\n\n{" ".join(document).replace("&", "&amp;")}\n\n</doc>\n'
        for document in [DOCUMENTS[0], [], DOCUMENTS[1]]
    ),
}
SAVINGS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "bz2": lambda text: bz2.compress(text.encode()),
}


def read_documents(path, *args, **kwargs):
    return (chunk.sentences for chunk in read_chunks(path, *args, **kwargs)[1])


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "corpus"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_detected_and_gives_the_same_documents(save, layout, saving):
    detected, chunks = read_chunks(save(SAVINGS[saving](LAYOUTS[layout])))
    assert (detected, [chunk.sentences for chunk in chunks]) == (layout, DOCUMENTS)


def test_a_paragraph_a_line_is_split_in_chinese_and_not_at_abbreviations(save):
    path = save("天晴了。我们走吧！\nDr. Wu paid 3.50 today.\n")
    assert list(read_documents(path)) == [["天晴了。", "我们走吧！", "Dr. Wu paid 3.50 today."]]


def test_a_given_format_overrides_detection(save):
    path = save("It rains. We stay.\nIt stops. We go.\n")
    assert list(read_documents(path, "sentences")) == [["It rains. We stay.", "It stops. We go."]]
    assert list(read_documents(path, "documents")) == [["It rains.", "We stay."], ["It stops.", "We go."]]


def test_sentences_without_punctuation_are_not_taken_for_wrapped_prose(save):
    rng = random.Random(0)
    lines = [" ".join(["word"] * rng.randint(12, 14)) for _ in range(200)]
    assert list(read_documents(save("\n".join(lines)))) == [lines]


def test_a_wrapped_book_gives_a_document_a_chapter(save):
    chapters = [
        [f"Chapter {c}", *(f"On day {d} of voyage {c} the ship sailed further to the north." for d in range(60))]
        for c in range(1, 4)
    ]
    text = "\n\n".join(heading + "\n\n" + textwrap.fill(" ".join(body), 72) for heading, *body in chapters)
    assert list(read_documents(save(text))) == chapters


def test_wrapped_chinese_joins_without_spaces_and_length_ends_a_document(save):
    sentence = "今天早上我们沿着河边一直走到了山脚下的村子。"
    text = sentence * 5000
    found = list(read_documents(save("\n".join(text[i : i + 35] for i in range(0, len(text), 35)))))
    assert len(found) == 3
    assert Counter(s for document in found for s in document) == {sentence: 5000}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a"}\n\n{"text": "b"\n', "line 3: not valid JSON"),
        ('{"body": "a"}\n', r"line 1.*body.*--text_field"),
        ('{"text": "a"}\n{"text": null}\n', "line 2.*null"),
        ('{"text": "a"}\n[1]\n', "line 2: not a JSON object"),
        ('// exported\n{"text": "a"}\n', "line 1: not valid JSON"),
        ('["a", "b"]', "JSON array"),
        ('{"text": ' + "[" * 100_000, "line 1: not valid JSON"),
        ("<mediawiki>", "wikiextractor"),
        (b"a" * 200_000 + b"\ncaf\xe9\n", "line 2.*--encoding"),
    ],
    ids=range(9),
)
def test_bad_input_is_named(save, text, message):
    with pytest.raises(InputError, match=message):
        list(read_documents(save(text)))


def test_json_lines_with_another_field_a_long_row_and_half_a_surrogate_pair(save):
    path = save(json.dumps({"body": "Odd \ud83d sign.\n" + "It rains. " * 9000}) + '\n{"body": "End."}')
    assert list(read_documents(path, text_field="body")) == [["Odd \ufffd sign.", *["It rains."] * 9000], ["End."]]


@given(st.lists(st.sampled_from(["It rains. ", "天晴了。", "word " * 300, "字" * 900, '"', "\n", " "])), st.data())
def test_splitting_loses_nothing_and_bounds_sentences(words, data):
    text = "".join(words)
    size = data.draw(st.integers(1, 5000))
    found = list(split_sentences(text[i : i + size] for i in range(0, len(text), size)))
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(0 < len(sentence) <= 2 * WINDOW for sentence in found)


@pytest.mark.parametrize("layout", ["sentences", "paragraphs", "documents"])
def test_an_enormous_line_is_one_document_in_little_memory(save, layout):
    sentence = "The ship sailed further to the north."
    path, found = save(f"{sentence} " * 100_000), Counter()
    tracemalloc.start()
    for chunk in read_chunks(path, layout)[1]:
        found.update((chunk.document, s) for s in chunk.sentences)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {(0, sentence): 100_000}
    assert peak < 1_500_000  # the line is 3.8 MB


@pytest.mark.parametrize(
    ("layout", "unit"),
    [
        ("wrapped", "The ship sailed north. "),
        ("wikiextractor", "The ship sailed north. "),
        ("wrapped", "The ship sailed north " * 9 + "\n"),
        ("wikiextractor", "The ship sailed north. " * 40 + "\n"),
        (None, "x"),
        (None, " " * 999_999 + "x"),
    ],
    ids=range(6),
)
def test_other_enormous_lines_and_documents_lose_nothing_in_little_memory(save, layout, unit):
    text = unit * (2_000_000 // len(unit))
    path, characters = save(f'<doc id="1">\n{text}\n</doc>' if layout == "wikiextractor" else text), 0
    tracemalloc.start()
    for chunk in read_chunks(path, layout)[1]:
        characters += sum(len(sentence) - sentence.count(" ") for sentence in chunk.sentences)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert characters == len("".join(text.split()))
    assert peak < 1_500_000


def test_a_json_line_over_the_limit_is_refused_before_its_end_is_read(save, monkeypatch):
    row = json.dumps({"text": "It rains."})
    monkeypatch.setattr(formats, "MAX_JSON_LINE", len(row))
    assert list(read_documents(save(row))) == [["It rains."]]
    with pytest.raises(InputError, match=r"line 2 has more than 21 characters.*plain file"):
        list(read_documents(save(f"{row}\n{row * 20_000}".encode() + b"\xff")))  # which would be another error


def test_a_line_of_exactly_the_limit_does_not_end_its_document(save, monkeypatch):
    monkeypatch.setattr(documents, "_LINE_LIMIT", 9)
    assert list(read_documents(save("It rains.\nWe stay.\n"), "sentences")) == [["It rains.", "We stay."]]


def test_real_corpora_are_detected(shared):
    corpus = shared / "data" / "corpus"
    for name, layout in [
        ("en/wiki_00", "wikiextractor"),
        ("zh/wiki_00", "wikiextractor"),
        ("zh/wiki_00.jsonl", "jsonl"),
    ]:
        path = corpus / f"wikipedia-{name}"
        detected, chunks = read_chunks(str(path))
        articles = path.read_bytes().count(b"\n" if layout == "jsonl" else b"</doc>")
        assert (detected, len({chunk.document for chunk in chunks})) == (layout, articles)
    for book in (corpus / "books").iterdir():
        detected, chunks = read_chunks(str(book))
        found = [" ".join(chunk.sentences) for chunk in chunks]
        assert detected == "wrapped" and len(found) > 12
        assert "".join("".join(found).split()) == "".join(book.read_text("utf-8-sig").split())


def test_a_shard_inside_one_document_borrows_from_another(save, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 4)
    monkeypatch.setattr(documents, "CHUNK_SIZE", 4)
    store = shards.ShardStore(FileCorpus([save("long\nlong\nlong\n\nlast")]), str(tmp_path))
    assert [store.load(n).borrowed for n in range(4)] == [[Chunk(1, ["last"])]] * 3 + [[Chunk(0, ["long"])]]


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 40))
def test_truncation_equals_taking_a_token_at_a_time_from_the_longer(a, b, room):
    a_start, a_stop, b_start, b_stop = segments._truncate((0, a), (100, 100 + b), room, random.Random(0))
    assert 0 <= a_start < a_stop <= a and 100 <= b_start < b_stop <= 100 + b
    while a + b > room:
        a, b = (a - 1, b) if a > b else (a, b - 1)
    assert (a_stop - a_start, b_stop - b_start) == (a, b)


def test_truncation_takes_from_both_ends_alike():
    rng = random.Random(0)
    fronts = [segments._truncate((0, 109), (200, 201), 10, rng)[0] for _ in range(2000)]
    assert np.mean(fronts) == pytest.approx(50, abs=0.5)  # 100 fair coins
    assert np.std(fronts) == pytest.approx(5, abs=0.5)


def test_records_are_byte_for_byte_what_tensorflow_writes(tmp_path):
    import tensorflow as tf

    ids = np.array([[0, 1, 127], [128, 16_383, 16_384], [2**21 - 1, 2**21, 2**31 - 1]]).repeat(50, axis=1)
    weights = np.array([[0, 1], [0.5, -2], [1, 1]], np.float32)
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for row_ids, row_weights in zip(ids, weights, strict=True):
            example = tf.train.Example()
            example.features.feature["ids"].int64_list.value.extend(row_ids)
            example.features.feature["weights"].float_list.value.extend(row_weights)
            writer.write(example.SerializeToString(deterministic=True))
    ours = tfrecord.encode_records({"ids": ids, "weights": weights})
    assert ours == list(tfrecord.split_records((tmp_path / "theirs").read_bytes()))


def test_shuffling_keeps_every_record_and_mixes_the_shards(tmp_path):
    records = tfrecord.encode_records({"number": np.arange(20_000)[:, None]})
    pieces = {str(tmp_path / str(n)): records[n * 1000 : (n + 1) * 1000] for n in range(21)}  # the last is empty
    spills = {path: shuffle.spill(piece, path) for path, piece in pieces.items()}
    number = {record: n for n, record in enumerate(records)}
    order = np.array([number[record] for record in shuffle.read_shuffled(spills, seed=1)])
    assert sorted(order) == list(range(20_000))
    assert np.mean(np.diff(order // 1000) == 0) < 0.07  # a perfect shuffle gives 1/20
    assert abs(np.corrcoef(order, np.arange(20_000))[0, 1]) < 0.12


def test_records_of_format_1_still_open():
    import tensorflow as tf

    path = str(FIXTURE / "tiny.tfrecord")
    manifest = read_manifest(path)
    vocabulary = read_manifest_tokenizer(path, manifest).vocabulary
    assert (manifest.format_version, manifest.max_seq_length, manifest.max_predictions_per_seq) == (1, 24, 4)
    assert (manifest.vocab_size, manifest.num_bytes) == (len(vocabulary), Path(path).stat().st_size)
    examples = [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(path)]
    assert len(examples) == manifest.num_records
    assert {vocabulary[example.features.feature["input_ids"].int64_list.value[0]] for example in examples} == {"[CLS]"}
    assert [file.name for file in FIXTURE.glob("tiny*") if not is_sidecar(file)] == ["tiny.tfrecord"]


def test_missing_and_altered_sidecars(tmp_path):
    path = shutil.copytree(FIXTURE, tmp_path / "copy") / "tiny.tfrecord"
    manifest, manifest_file = read_manifest(path), Path(f"{path}.manifest.json")
    copy = path.parent / manifest.vocab_file
    copy.write_text(copy.read_text().replace("ferry", "barge"))
    with pytest.raises(InputError, match="not the vocabulary"):
        read_manifest_tokenizer(path, manifest)
    copy.unlink()
    assert read_manifest_tokenizer(path, manifest) is None

    content = json.loads(manifest_file.read_text())
    manifest_file.write_text(json.dumps(content | {"blocks": [[0, 4], [1140, 7]], "from_a_later_release": 1}))
    assert read_manifest(path).blocks == [[0, 4], [1140, 7]]
    wrong_blocks = [[[0, 10]], [[0, 4], [0, 7]], [[285, 11]], [[0, 4], [9999, 7]], [[0, "11"]], [11]]
    for change, message in [
        ({"format_version": 2, "num_records": None}, "version 2.*Upgrade"),
        ({"num_records": "many"}, "num_records"),
        *(({"blocks": blocks}, "no valid blocks") for blocks in wrong_blocks),
    ]:
        manifest_file.write_text(json.dumps(content | change))
        with pytest.raises(InputError, match=message):
            read_manifest(path)
    manifest_file.unlink()
    assert read_manifest(path) is None


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "xlsx", "parquet"])
def test_any_table_is_a_corpus_of_its_text_column(tmp_path, kind):
    frame = pd.DataFrame({"id": [7, 8], "story": [" ".join(own) for own in DOCUMENTS], "day": ["2020-01-02", None]})
    path = tmp_path / f"corpus.{kind}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, sep="\t"),
        "json": lambda: frame.to_json(path, orient="records"),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
    }[kind]()
    assert list(read_documents(str(path), text_field="story")) == DOCUMENTS
    with pytest.raises(InputError, match=r"no column 'text'.*--text_field"):
        list(read_documents(str(path)))


@pytest.mark.parametrize("link", ['&lt;a href="loaf"&gt;bread&lt;/a&gt;', '<a href="loaf">bread</a>', "<b>bread</b>"])
def test_wikiextractors_layouts_give_the_same_clean_text(save, link):
    body = f'We bake {link} if x &lt; 3.\n&lt;templatestyles src="a.css" /&gt;'
    as_json = json.dumps({"id": "1", "url": "u", "title": "Oven", "text": body})
    for content in (f'<doc id="1" url="u" title="Oven">\nOven\n\n{body}\n</doc>\n', as_json):
        assert list(read_documents(save(content))) == [["We bake bread if x < 3."]]


def test_wikitext_is_an_article_a_document(save, said):
    text = " \n = Oven = \n It is a wood @-@ fired <unk> box . \n \n = = Use = = \n It bakes . \n = Salt = \n Dry ."
    assert list(read_documents(save(text))) == [["It is a wood-fired box .", "It bakes ."], ["Dry ."]]
    assert "left out <unk>" in said()
