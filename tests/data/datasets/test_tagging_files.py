"""Reading tagged files, and tag schemes. Nothing here needs TensorFlow."""

import json
import logging
import random

import pytest

from bert_tf.errors import InputError
from bert_tf.tasks.tagging import tag_schemes
from tests.data.reading import tag_reader

ROWS = [
    {"words": ["Ann", "Lee", "left", "#1"], "tags": ["B-PER", "I-PER", "O", "O"]},
    {"words": ["#", "南京"], "tags": ["O", "B-LOC"]},
]
CLEAN = "Ann\tB-PER\nLee\tI-PER\nleft\tO\n#1\tO\n\n#\tO\n南京\tB-LOC\n"
CONLLU = """# newdoc id = a
# sent_id = a-1
# text = Don't New York
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_
3\tNew York\tNew York\tPROPN\tNNP\t_\t1\tobj\t_\t_
"""


@pytest.fixture
def file(tmp_path):
    def write(text, name="data.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("\t", "  ").replace("\n", " \n") + "\n\n", "utf-8"),
        (CLEAN.replace("\t", " X "), "utf-8"),
        (CLEAN.replace("\n\n", "\n\t\n# id = 2\n"), "utf-8"),
        ("Token\tTag\n" + CLEAN, "utf-8"),
        ("".join(json.dumps({"tokens": row["words"], "ner_tags": row["tags"]}) + "\n" for row in ROWS), "utf-8"),
        (json.dumps(ROWS, indent=1), "utf-8"),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(file, text, encoding):
    assert tag_reader().read_file(file(text, encoding=encoding)) == ROWS


def test_conllu_gives_words_without_contractions_or_elided_ones(file):
    row = {"id": "a-1", "document": 1, "words": ["Do", "n't", "New York"]}
    assert tag_reader().read_file(file(CONLLU)) == [row | {"tags": ["AUX", "PART", "PROPN"]}]
    assert tag_reader(label_column="xpos").read_file(file(CONLLU)) == [row | {"tags": ["VB", "RB", "NNP"]}]


def test_white_space_can_be_a_word(file):
    (row,) = tag_reader().read_file(file("南 B-LOC\n\u3000 O\n  O\n\u200b O\n"))
    assert row["words"] == ["南", "\u3000", " ", "\u200b"]


def test_iob1_with_docstart_gives_the_entities_of_iob2(file):
    start = "-DOCSTART- -X- O\n\n"
    rows = tag_reader().read_file(file(f"{start}Ann N I-PER\nLee N I-PER\nBo N B-PER\n\n{start}in P O\nOslo N I-LOC\n"))
    iob1, iob2 = [row["tags"] for row in rows], [["B-PER", "I-PER", "B-PER"], ["O", "B-LOC"]]
    assert [row["document"] for row in rows] == [1, 2]
    for tags in (iob1, iob2):
        assert list(map(tag_schemes.entities, tags)) == [[("PER", 0, 2), ("PER", 2, 3)], [("LOC", 1, 2)]]
    assert (tag_schemes.scheme_name(iob1), tag_schemes.scheme_name(iob2)) == ("IOB1", "IOB2")


@pytest.mark.parametrize(
    ("name", "sentences", "words"),
    [
        ("tagging/wnut17/wnut17train.conll", 3394, 62730),
        ("tagging/en_ewt-ud-dev.conllu", 2001, 25147),
        ("chinese/weibo-ner/weiboNER_2nd_conll.dev", 270, 14509),
    ],
)
def test_published_sets_have_their_sizes(shared, name, sentences, words):
    rows = tag_reader().read_file(shared / "data" / name)
    assert (len(rows), sum(len(row["words"]) for row in rows)) == (sentences, words)


def test_position_digits_are_dropped_aloud_and_only_on_full_evidence(file, caplog):
    def words(*tokens):
        return tag_reader().read_file(file("".join(f"{token}\tO\n" for token in tokens)))[0]["words"]

    with caplog.at_level(logging.INFO, "bert_tf"):
        for tokens in (["A0", "B1", "C0"], ["南0", "京1", "市"], ["南2", "京7"], ["10", "21"]):
            assert words(*tokens) == tokens
        assert "Weibo" not in caplog.text
        assert words("南0", "京1", "市2", "10", "\ufffd\ufffd0") == ["南", "京", "市", "1", "\ufffd\ufffd"]
    assert "Weibo" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann\tB-PER\nLee\n", "line 2: 1 columns"),
        ("Ann\nLee\n", "found no tags"),
        ("\n\n", "has no words"),
        ("1\tAnn\tB-PER\t-\n2\tleft\tO\t-\n", "--text_column=2"),
        ("南0\tO\n\n" * 100 + "京\tO\n", "line 201"),
        ('{"words": ["a", "b"], "tags": ["O"]}', "line 1 has 2 words and 1 tags"),
        ('{"tokens": ["a"], "ner_tags": [3]}', "by name"),
        ('{"tokens": ["a"], "chunks": ["O"]}', "--label_column"),
    ],
)
def test_a_fault_is_named(file, text, message):
    with pytest.raises(InputError, match=message):
        tag_reader().read_file(file(text))


def test_predict_tells_columns_from_lines_tables_and_json(file):
    def read(text, name="data.txt", input_format=None):
        return list(tag_reader().read_inputs(file(text, name), input_format))

    assert read(CLEAN) == ROWS
    assert read("Ann\nleft\n", "a.conll") == [{"words": ["Ann", "left"]}]
    assert read("Ann left\n\nBo came\n") == [{"text": "Ann left"}, {"text": ""}, {"text": "Bo came"}]
    assert read("a O\nb O\n", input_format="lines") == [{"text": "a O"}, {"text": "b O"}]
    assert read("id,text\n7,Ann left\n", "a.csv") == [{"id": "7", "text": "Ann left"}]
    assert read('{"id": 7, "text": "a b"}\n{"words": ["c"]}\n') == [{"id": 7, "text": "a b"}, {"words": ["c"]}]


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "BMES"])
def test_scores_of_random_tags_equal_seqevals(oracle, prefixes):
    chance = random.Random(0)
    choices = ["O", "O", *(f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "creative-work"))]
    true = [chance.choices(choices, k=chance.randint(1, 9)) for _ in range(300)]
    predicted = [[chance.choice(choices) if chance.random() < 0.3 else tag for tag in tags] for tags in true]
    without_m = ([[tag.replace("M-", "I-") for tag in tags] for tags in side] for side in (true, predicted))
    theirs = oracle("tagging.seqeval_scores", **dict(zip(("true", "predicted"), without_m, strict=True)))
    labels, counts = tag_schemes.counts(true, predicted, by_entity=True)
    assert labels == ["PER", "creative-work"]
    for label, (hits, found, wanted) in zip([*labels, "micro avg"], [*counts.T, counts.sum(1)], strict=True):
        expected = [theirs[label][name] for name in ("precision", "recall", "support")]
        assert [hits / found, hits / wanted, wanted] == pytest.approx(expected)


def test_parts_of_speech_are_not_entities():
    assert not tag_schemes.marks_entities(["O", "S", "M", "N", "-LRB-"])
    assert tag_schemes.marks_entities(["B", "M", "E", "S"])
    assert tag_schemes.marks_entities(["O", "B_PER", "I_PER", "[CLS]"])


def test_the_conll_file_holds_only_what_conlleval_knows():
    text = tag_schemes.conll_text([["a b", "", "c"]], [["B-X", "M-X", "E-X"]], [["S-X", "S-X", "O"]])
    assert text == "a_b B-X B-X\n_ I-X B-X\nc I-X O\n\n"
