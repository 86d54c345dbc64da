"""Relations between marked entities: markers, the head, SemEval's files and score, and `classify`."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.data.batching.packing import Packer
from bert_tf.data.datasets import relations
from bert_tf.data.tables.columns import Columns
from bert_tf.errors import InputError
from bert_tf.export import checking, saved_model
from bert_tf.tasks import metrics
from bert_tf.tasks.relation.evaluator import relation_scores
from bert_tf.tasks.relation.marked_text import TAGS
from bert_tf.tasks.relation.task import Relation
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys

LABELS = ("Other", "Likes(e1,e2)", "Likes(e2,e1)")
UNUSED = [f"[unused{number}]" for number in range(1, 6)]
TOKENIZER = WordPieceTokenizer([*toys.VOCABULARY, "<", ">", "[", "]", "##1", *UNUSED])
ROWS = [
    {"text": "the <e1>good film</e1> is a <e2>bad</e2> film . x y z"},
    {"text": "<e2>南</e2><e1>京</e1>"},
    {"text": "ab c", "e1": [0, 2], "e2": [3, 4]},
]


def tokens(row, length=40):
    """The row as the model reads it, and the tokens at which the head looks."""
    examples = toys.relation(TOKENIZER, labels=LABELS, max_seq_length=length).featurize([row], TOKENIZER)
    names = dict(zip(UNUSED, TAGS, strict=False))
    found = [names.get(token, token) for token in np.take(TOKENIZER.vocabulary, examples.tokens["input_ids"])]
    assert [found[at] for at in examples.fields["entity_starts"][0]] == ["<e1>", "<e2>"]
    assert (found[0], found[-1], len(found) <= length) == ("[CLS]", "[SEP]", True)
    return " ".join(found[1:-1]), examples.metadata[0]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text": "<e2>南</e2><e1>京</e1>好"}, "<e2> 南 </e2> <e1> 京 </e1> 好"),
        ({"text": "<e1> a b", "e1": [5, 6], "e2": [7, 8]}, "< e ##1 > <e1> a </e1> <e2> b </e2>"),
        ({"text": "[unused1]<e1>a</e1><e2>b</e2>"}, "[ u ##n ##u ##s ##e ##d ##1 ] <e1> a </e1> <e2> b </e2>"),
        ({"text": "a b", "e1": [0, 1], "e2": {"start": 0, "end": 3, "text": "a b"}}, "<e2> <e1> a </e1> b </e2>"),
    ],
)
def test_only_the_marked_entities_get_markers(row, expected):
    assert tokens(row) == (expected, False)


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3), st.integers(9, 20))
def test_truncation_keeps_both_entities(gaps, length):
    text, cut = tokens({"text": f"{'x ' * gaps[0]}<e2>a b</e2> {'y ' * gaps[1]}<e1>c</e1>{' z' * gaps[2]}"}, length)
    assert re.fullmatch("(x )*<e2> a b </e2> (y )*<e1> c </e1>( z)*", text)
    assert text.count("y") == min(gaps[1], length - 9)
    assert (cut, len(text.split())) == (9 + sum(gaps) > length, min(7 + sum(gaps), length - 2))


def test_an_entity_that_cannot_fit_is_cut_unless_auto_chooses_the_length(said):
    assert tokens({"text": "<e1>a b c d</e1> x <e2>e</e2>"}, 9) == ("<e1> a d </e1> <e2> e </e2>", True)
    assert "entities alone exceed 9 tokens" in said()
    rows = [ROWS[0]] * 200 + [{"text": f"<e1>{'a ' * 150}</e1> x <e2>e</e2>"}]
    for positions, length in ((512, 150 + 1 + 4 + 2), (140, 140)):
        start = toys.start(max_position_embeddings=positions)
        assert toys.relation(labels=LABELS).auto_settings(toys.setup(rows, checkpoint=start)) == {
            "max_seq_length": length
        }


def test_a_left_to_right_model_is_refused():
    with pytest.raises(InputError, match="markers do not see the entities"):
        toys.task_for(Relation, ROWS, toys.start(context="left_to_right"))


def test_markers_that_became_words_are_refused():
    task = toys.relation(TOKENIZER, labels=LABELS)
    extended = TOKENIZER.with_vocabulary([token.replace("[unused1]", "word") for token in TOKENIZER.vocabulary])
    with pytest.raises(InputError, match="entity markers"):
        task.featurize(ROWS, extended)


def padded(examples):
    ends = examples.lengths.cumsum()[:-1]
    return checking.padded(*(np.split(examples.tokens[name], ends) for name in ("input_ids", "segment_ids")))


def test_the_head_reads_transformers_states_at_the_two_start_markers(oracle, tmp_path):
    """The toy vocabulary has no unused entries, so [MASK] and a second [CLS] open the entities."""
    model = toys.model(toys.relation(labels=LABELS, max_seq_length=20))
    model.save(tmp_path)
    examples = model.task.featurize(ROWS, model.tokenizer)
    inputs = padded(examples)
    states = np.array(oracle("forward", model=tmp_path, architecture="BertModel", inputs=inputs)["last_hidden_state"])
    both = np.stack([states[row, places].ravel() for row, places in enumerate([[2, 9], [4, 1], [1, 5]])])
    expected = both @ model.variables["classifier.kernel"].numpy() + model.variables["classifier.bias"].numpy()
    assert_allclose(checking.runner(model)(inputs)["logits"], expected, atol=1e-5)
    batch = Packer(examples, pack=True).batch(np.arange(3, dtype=np.int32), static=True)
    ids = batch["example_ids"].numpy()
    assert len(ids) == 2
    logits = np.asarray(model.network.forward(batch)["logits"])
    assert_allclose(logits[ids > 0], expected[ids[ids > 0] - 1], atol=1e-5)
    assert (tmp_path / "heads.safetensors").exists()


def test_our_scores_are_the_official_scorers(shared):
    folder = shared / "data/relations"
    key, proposed = (
        dict(map(str.split, (folder / name).read_text().splitlines()))
        for name in ("answer_key1.txt", "proposed_answer1.txt")
    )
    labels = sorted({*key.values(), *proposed.values()})
    true, predicted = (np.array([labels.index(one.get(id_, "Other")) for id_ in key]) for one in (key, proposed))
    counts = metrics.confusion(true, predicted, len(labels))
    ours = relation_scores(labels, counts.diagonal(), counts.sum(0), counts.sum(1))
    official = (folder / "result_scores1.txt").read_text().partition("-- OFFICIAL")[2]
    patterns = {"accuracy": "as Other", "f1": "Micro-averaged.*?F1", "macro_f1": "MACRO-averaged.*?F1"}
    for name, pattern in patterns.items():
        assert f"{100 * ours[name]:.2f}" == re.search(pattern + r".*?([\d.]+)%", official, re.DOTALL)[1]


def test_semevals_files_are_recognized_and_read_whole(shared):
    path = str(shared / "data/relations/TEST_FILE_FULL.TXT")
    rows = relations.read_relations(path, Columns())
    assert (len(rows), len({row["label"] for row in rows}), relations.holds_relations(path)) == (2717, 19, True)
    text = "The <e1>company</e1> fabricates plastic <e2>chairs</e2>."
    assert rows[1] == {"id": "8002", "text": text, "label": "Product-Producer(e2,e1)"}


def write(folder, name, text):
    (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return str(folder / name)


WORDS = ["a", "好", "b", "c"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", '\ufeff7\t"a <e1>好 b</e1> <e2>c</e2>" \r\nr \r\nComment:\r\n\r\n'),
        ("a.csv", "sentence,e1,e2,relation\na <e1>好 b</e1> <e2>c</e2>,好 b,c,r\n"),
        ("a.jsonl", {"text": "a 好 b c", "e1": [2, 5], "e2": {"start": 6, "end": 7}, "label": "r"}),
        ("a.txt", {"token": WORDS, "h": {"pos": [1, 3]}, "t": {"pos": [3, 4]}, "relation": "r"}),
        ("a.json", [{"token": WORDS, "subj_start": 1, "subj_end": 2, "obj_start": 3, "obj_end": 3, "relation": "r"}]),
    ],
)
def test_every_layout_marks_the_same_entities(tmp_path, name, text):
    path = write(tmp_path, name, text)
    assert relations.holds_relations(path)
    (row,) = relations.read_relations(path, Columns())
    assert (tokens(row)[0], row["label"]) == ("a <e1> 好 b </e1> <e2> c </e2>", "r")
    assert list(map(tokens, relations.read_inputs(path, Columns()))) == [tokens(row)]


@pytest.mark.parametrize(
    "text",
    ["text,label\n<e1>a</e1><e2>b</e2>,x\nplain,y\n", {"text": '"e1": [1], "e2": [2]', "e1": "a", "e2": "b"}, ""],
)
def test_a_classifiers_table_is_not_taken_for_relations(tmp_path, text):
    assert not relations.holds_relations(write(tmp_path, "a.txt", text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\n<e1>a</e1> <e1> <e2>b</e2>,r\n", "line 2: the text has <e1> 2 times.*spans"),
        ("text,label\n</e1>a<e1> <e2>b</e2>,r\n", "line 2: e1 is empty, or ends before"),
        ({"text": "a b", "e1": [0, 1], "e2": [2, 4], "label": "r"}, r"line 1: e2 is \[2, 4\]"),
        ({"text": "ab c", "e1": {"start": 0, "end": 1, "text": "ab"}, "e2": [3, 4], "label": "r"}, "holds 'a'"),
        ('1\t"<e1>a</e1><e2>b</e2>"\n2\t"<e1>a</e1><e2>b</e2>"\nr\n', "line 1: the label is missing"),
        ('1\t"<e1>a</e1><e2>b</e2>\nr\n', "line 1: .* SemEval's format"),
        ('1\t"<e1>a</e1><e2>b</e2>"\nr\n\n2\t"no tags"\nr\n', "line 4: .* out of place"),
    ],
)
def test_a_faulty_example_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        relations.read_relations(write(tmp_path, "a.txt", text), Columns())


@pytest.mark.slow
def test_classify_learns_direction_and_predict_and_the_export_agree(cli, tmp_path):
    texts = ["<e1>a</e1> <e2>b</e2> c", "<e1>a</e1> b <e2>c</e2>", "<e2>a</e2> b <e1>c</e1>"]  # the same words
    blocks = (f'{7 + n}\t"{text}"\n{LABELS[n]}\nComment:\n\n' for n, text in enumerate(texts))
    data, run = write(tmp_path, "data.txt", "".join(blocks)), tmp_path / "run"
    flags = toys.write_model_files(tmp_path, num_hidden_layers=1) | {"max_seq_length": 12, "mix_layers": True}
    files = {"train_file": data, "dev_file": data, "test_file": data, "output_dir": run}
    cli("classify", num_train_steps=40, eval_steps=40, learning_rate=0.01, **files, **flags)
    assert toys.eval_results(run)["eval_macro_f1"] == 1
    assert (run / "test_answers.txt").read_text() == "7\tOther\n8\tLikes(e1,e2)\n9\tLikes(e2,e1)\n"

    answers = list(map(json.loads, cli("predict", *texts, model=run).out.splitlines()))
    assert tuple(answer["label"] for answer in answers) == LABELS
    cli("export", model=run, output_dir=tmp_path / "export")
    tokenizer = bert_tf.Tokenizer(toys.VOCABULARY)
    examples = toys.relation(tokenizer, labels=LABELS).featurize([{"text": t} for t in texts], tokenizer)
    odds = np.exp(saved_model.load(str(tmp_path / "export"))(padded(examples))["logits"])
    assert_allclose(odds / odds.sum(1, keepdims=True), [list(one["scores"].values()) for one in answers], atol=1e-5)
