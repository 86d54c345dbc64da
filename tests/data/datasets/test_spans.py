"""Character spans as other programs count and write them, and tags as other data sets spell them."""

import json

import pytest

from bert_tf import InputError
from bert_tf.data.datasets.readers import reader_for
from bert_tf.tasks.question_answering.gold import locate
from bert_tf.tasks.registry import TASKS
from bert_tf.tasks.tagging import tag_schemes
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys

TEXT, TAGS = "Ada King saw 南京.", ["B-PER", "I-PER", "O", "B-LOC", "I-LOC", "O"]
TRIPLES = [[0, 8, "PER"], [13, 15, "LOC"]]
OBJECTS = [{"start": start, "end": end, "label": label, "text": TEXT[start:end]} for start, end, label in TRIPLES]
PAIRS = [{"name": TEXT[start:end], "span": [start, end], "type": label} for start, end, label in TRIPLES]
RESULTS = [{"type": "labels", "value": {**own, "labels": [own["label"]]}} for own in OBJECTS]
for result in RESULTS:
    del result["value"]["label"]
TOKENIZER = WordPieceTokenizer([*toys.VOCABULARY[:-4], *(f"[unused{n}]" for n in range(1, 5))])


def read(task, path):
    return reader_for(TASKS[task]).read_file(path, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("doccano.jsonl", [{"id": 1, "text": TEXT, "label": TRIPLES}]),
        ("spacy.jsonl", [{"text": TEXT, "entities": TRIPLES}]),
        ("spacy.json", json.dumps([[TEXT, {"entities": TRIPLES}]])),
        ("studio.json", json.dumps([{"data": {"text": TEXT}, "annotations": [{"result": RESULTS}]}])),
        ("predicted.jsonl", [{"text": TEXT, "entities": OBJECTS}]),
        ("pairs.jsonl", [{"text": TEXT, "entities": PAIRS}]),
        ("cells.tsv", f"text\tentities\n{TEXT}\t{TRIPLES}\n"),
    ],
)
def test_each_tools_spans_give_the_same_tags(saved, name, content):
    (row,) = read("tagging", saved(name, content))
    assert (row["words"], row["tags"]) == (["Ada", "King", "saw", "南", "京", "."], TAGS)


def test_spans_that_overlap_are_counted_and_shown(saved, said):
    (row,) = read("tagging", saved("a.jsonl", [{"text": TEXT, "label": [[0, 7, "PER"], [4, 8, "TITLE"]]}]))
    assert (row["words"][:3], row["tags"]) == (["Ada", "Kin", "g"], ["B-PER", "I-PER", *"OOOOO"])
    assert "are left out: 1.\n" in said() and "line 1: 'King'" in said()


@pytest.mark.parametrize("span", [[5, 8, "PER"], {"start": 5, "end": 8, "label": "PER", "text": "Ada"}])
def test_an_emoji_may_count_twice(saved, span):
    (row,) = read("tagging", saved("a.jsonl", [{"text": "🌧🌧 Ada ran off", "entities": [span]}]))
    assert [word for word, tag in zip(row["words"], row["tags"], strict=True) if tag != "O"] == ["Ada"]


def test_a_span_that_was_counted_before_the_text_was_decomposed_is_refused(saved):
    with pytest.raises(InputError, match=r"line 1: the span \[1, 3\] parts a letter from its accent"):
        read("tagging", saved("a.jsonl", [{"text": "か\u3099ハ\u309aリへ", "label": [[1, 3, "LOC"]]}]))


def test_a_span_is_held_to_its_text(saved):
    with pytest.raises(InputError, match="line 1: an entity should be 'King', but its span holds 'Ada'"):
        read("tagging", saved("a.jsonl", [{"text": TEXT, "entities": [OBJECTS[0] | {"end": 3, "text": "King"}]}]))


def test_a_relations_spans_are_held_to_their_names(saved):
    def examples(text, first, second):
        row = {"text": text, "h": {"name": "ada", "pos": first}, "t": {"name": "film", "pos": second}, "relation": "r"}
        rows = read("relation", saved("a.jsonl", [row]))
        return toys.relation(TOKENIZER, labels=("r", "s")).featurize(rows, TOKENIZER).fingerprint()

    assert examples("🌧🌧 ada made film now", [5, 8], [14, 18]) == examples("🌧🌧 ada made film now", [3, 6], [12, 16])
    with pytest.raises(InputError, match="should be 'ada'"):
        examples("the ada made film now", [0, 3], [13, 17])


def test_offsets_that_count_crlf_find_the_right_occurrence(saved):
    context = "A\r\nB\r\nC\r\nD\r\nE\r\nFrom Oslo we went to Oslo."
    path = saved("a.csv", f'question,context,answer,answer_start\nTo?,"{context}",Oslo,{context.rindex("Oslo")}\n')
    (row,) = read("question_answering", path)
    assert locate(row["answers"][0], row["context"]) == row["context"].rindex("Oslo")


def test_tags_may_end_in_their_role_and_comments_are_no_words(saved):
    rows = read("tagging", saved("a.conll", "# from the news\nAda PER-B\nKing PER-I\n# O\nOslo LOC-B\n"))
    assert [row["words"] for row in rows] == [["Ada", "King", "#", "Oslo"]]
    assert [tuple(entity) for entity in tag_schemes.entities(rows[0]["tags"])] == [("PER", 0, 2), ("LOC", 3, 4)]


def test_raw_text_is_split_as_the_training_words_were(saved):
    rows = read("tagging", saved("a.conll", "Pay O\n1,200.75 B-SUM\n. O\n\nTake O\n3.10 B-SUM\n"))
    model = toys.model(toys.task_for(Tagging, rows, max_seq_length=40))
    examples = model.task.featurize([{"text": "They owe 12.50, at most."}], TOKENIZER)
    (answer,) = model.task.decode(examples, model.run(examples, 1).predictions, TOKENIZER)
    assert answer["words"] == ["They", "owe", "12.50", ",", "at", "most", "."]
