"""Multiple choice: the task against transformers, its readers, and `choose`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.data.tables.columns import Columns
from bert_tf.errors import InputError
from bert_tf.export import checking
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.registry import task_of
from tests import toys
from tests.data.reading import choice_reader

TASK = MultipleChoice(max_seq_length=16)
ROWS = [  # the first is longer in all than the model's 40 positions, and is cut
    {"context": "the film is good . the film is bad ?", "choices": ["good", "bad film", "南京", "x y z"], "label": 3},
    {"context": "好", "choices": ["差", "the film"], "label": 0},
    {"context": "a b", "choices": ["c", "good good", "bad"], "label": 1},
]


@pytest.fixture(scope="module")
def model():
    return toys.model(TASK)


def served(model, row):
    ids, segments = checking.encode(model, [{"text": row["context"], "text_pair": one} for one in row["choices"]])
    return checking.runner(model)(checking.padded(ids, segments))["logits"][:, 0]


def test_transformers_gives_our_logits_and_loss_and_we_recognize_what_it_saves(oracle, model, tmp_path):
    model.save(tmp_path / "ours")
    theirs = oracle("choices.answers", model=tmp_path / "ours", rows=ROWS, max_length=16)
    assert theirs["problems"] == []
    examples = TASK.featurize_labelled(ROWS, model.tokenizer, training=False)
    results = model.run(examples, 3)
    assert results.losses["multiple_choice"] == pytest.approx(np.mean(theirs["losses"]), abs=1e-5)
    answers = TASK.decode(examples, results.predictions, model.tokenizer)
    for answer, logits in zip(answers, theirs["logits"], strict=True):
        assert_allclose(answer["scores"], np.exp(logits) / np.exp(logits).sum(), atol=1e-5)
        assert answer["choice"] == np.argmax(logits)
    assert ["truncated" in answer for answer in answers] == [True, False, False]
    assert_allclose(served(model, ROWS[0]), theirs["logits"][0], atol=1e-5)

    oracle("save_again", model=tmp_path / "ours", architecture="BertForMultipleChoice", folder=tmp_path / "theirs")
    foreign = resolve(tmp_path / "theirs")
    assert isinstance(task_of(foreign), MultipleChoice)
    assert TASK.keeps_heads(foreign)
    assert not Regression().keeps_heads(foreign)
    assert not TASK.keeps_heads(toys.stored({"architecture": "BertForSequenceClassification"}, foreign.weights))


def test_shuffling_the_choices_shuffles_the_scores_alike(model):
    orders = [[2, 0, 3, 1], [1, 0], [1, 2, 0]]
    shuffled = [row | {"choices": [row["choices"][i] for i in order]} for row, order in zip(ROWS, orders, strict=True)]
    answers = Predictor(model).predict(ROWS + shuffled)
    for before, after, order in zip(answers[:3], answers[3:], orders, strict=True):
        assert np.ptp(before["scores"]) > 1e-3
        assert_allclose(after["scores"], np.take(before["scores"], order), atol=1e-5)
        assert order[after["choice"]] == before["choice"]


@pytest.mark.parametrize(("pack", "static"), [(True, True), (False, False)])
def test_chosen_layers_are_averaged_over_each_choice_alone(pack, static):
    model = toys.model(MultipleChoice(max_seq_length=16, layers=(0, 1)))
    batch = Packer(model.task.featurize(ROWS, model.tokenizer), pack).batch(np.arange(3, dtype=np.int32), static)
    logits, ids = np.asarray(model.network.forward(batch)["logits"]), batch["example_ids"].numpy()
    assert len(ids) == (2 if pack else 3)
    assert np.isfinite(logits).all()
    assert_allclose(logits[ids == 2][0, :2], served(model, ROWS[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": 2}, "from 0 to 1"),
        ({"label": -1}, "from 0 to 1"),
        ({"label": "B"}, "from 0 to 1"),
        ({"choices": "ab"}, "a list of two texts"),
        ({"choices": ["a"]}, "a list of two texts"),
        ({"question": "why"}, "unread"),
    ],
)
def test_a_faulty_row_is_named(change, message):
    with pytest.raises(InputError, match=f"Row 2 .*{message}"):
        TASK.featurize_labelled([ROWS[0], ROWS[1] | change], toys.start().tokenizer, training=True)


def test_choose_learns_and_predict_repeats_its_answers(cli, tmp_path):
    rows = [
        {"id": f"q{n}", "context": "the film", "choices": ["bad", "the", "差", "x"][: 1 + n % 3]} for n in range(12)
    ]
    for n, row in enumerate(rows):
        row["choices"].insert(n % 2, "good")
        row["answer"] = "AB"[n % 2]
    data, run = write(tmp_path, "\n".join(map(json.dumps, rows)), "data.jsonl"), tmp_path / "run"
    flags = toys.write_model_files(tmp_path, num_hidden_layers=1) | {"max_seq_length": 12, "output_dir": run}
    flags |= {"num_train_steps": 40, "eval_steps": 40, "learning_rate": 0.01}
    cli("choose", train_file=data, dev_file=data, test_file=data, **flags)
    assert toys.eval_results(run)["eval_accuracy"] == 1
    written = list(map(json.loads, (run / "test_predictions.jsonl").read_text().splitlines()))
    assert [(row["id"], row["choice"], len(row["scores"])) for row in written] == [
        (f"q{n}", n % 2, 2 + n % 3) for n in range(12)
    ]
    answer = json.loads(cli("predict", "the film ||| bad ||| good ||| the", model=run).out)
    assert answer == {"choice": 1, "scores": pytest.approx(written[1]["scores"], abs=1e-5)}


def test_python_refuses_labels_that_count_from_1(model, tmp_path):
    model.save(tmp_path)
    with pytest.raises(InputError, match="Row 1 has the label 4"):
        bert_tf.fine_tune(tmp_path, "multiple_choice", train=[ROWS[0] | {"label": 4}], max_seq_length=16)


def write(folder, text, name="data.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def test_swag_pairs_sent1_with_sent2_and_each_ending(tmp_path):
    header = ",video-id,fold-ind,startphrase,sent1,sent2,gold-source,ending0,ending1,ending2,ending3,label\n"
    path = write(tmp_path, header + '0,v1,7,It rains. She,It rains.,She,gold,runs.,"sits, wet.",flies.,melts.,0\n')
    row = {"context": "It rains.", "choices": ["She runs.", "She sits, wet.", "She flies.", "She melts."]}
    assert choice_reader().read_file(path) == [row | {"label": 0}]
    assert list(choice_reader().read_inputs(path)) == [row]


def test_a_column_of_answers_is_no_choice(tmp_path):
    (tmp_path / "train.csv").write_text("question,option1,option2,option3,answers\nq,x,y,z,y\n")
    rows = choice_reader(Columns(label="answers")).read_file(str(tmp_path / "train.csv"), True)
    assert [(row["choices"], row["label"]) for row in rows] == [(["x", "y", "z"], 1)]


def test_codah_keeps_its_first_row(shared):
    path = shared / "data/choices/train.tsv"
    rows = choice_reader(Columns("2", "3,4,5,6", "7")).read_file(path)
    assert (len(rows), rows[0]["choices"][rows[0]["label"]]) == (1665, "crosses the road.")
    with pytest.raises(InputError, match="no header, give every column by number"):
        choice_reader().read_file(path)


def labelled(folder, labels, choices="x,y,z"):
    return write(folder, "question,A,B,C,answer\n" + "".join(f"q,{choices},{label}\n" for label in labels))


@pytest.mark.parametrize("labels", ["201", "312", "CAB", "cab", "ＣＡＢ", "zxy", ["2.0", " 0", "1 "]])
def test_every_way_to_write_a_label_gives_the_same_choice(tmp_path, labels):
    assert [row["label"] for row in choice_reader().read_file(labelled(tmp_path, labels))] == [2, 0, 1]


@pytest.mark.parametrize(
    ("labels", "texts", "message"),
    [
        ("12", "x,y,z", "from 0 or numbers from 1.*--label_format=from_0"),
        ("31", "3,1,2", "from 1 or the choices' texts"),
        ("0013", "x,y,z", "line 5: the label '3' names none"),
        (["A", ""], "x,y,z", "line 3: the label is missing"),
        ("AC", "x,y,", "line 3: the label 'C' names none of the 2"),
        ("AC", "x,,z", "line 2: .*no empty one"),
    ],
)
def test_a_label_is_never_shifted_on_a_guess(tmp_path, labels, texts, message):
    with pytest.raises(InputError, match=message):
        choice_reader().read_file(labelled(tmp_path, labels, texts))


def test_the_flag_or_the_training_file_settles_a_doubt(tmp_path):
    told, taught = choice_reader(label_format="from_1").read_file, choice_reader().read_file
    taught(labelled(tmp_path, "123"))
    for read in told, taught:
        assert [row["label"] for row in read(labelled(tmp_path, "12"))] == [0, 1]


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("a.csv", "context,choices\n天,\"['好', '1']\"\n", Columns()),
        ("a.csv", "context,choices\n天,\"['好', '1']\"\n", Columns("1", "2")),
        ("a.csv", "\ufeff问题,选项B,选项A,选项C\r\n天,1,好,\r\n\r\n", Columns()),
        ("a.jsonl", '{"question": "天", "options": ["好", 1]}', Columns()),
        ("a.tsv", "天\t好\t1\n", Columns("1", "2,3")),
        ("a.txt", "天 ||| 好 ||| 1\n\n", Columns()),
    ],
)
def test_inputs_in_every_layout(tmp_path, name, text, columns):
    assert list(choice_reader(columns).read_inputs(write(tmp_path, text, name))) == [
        {"context": "天", "choices": ["好", "1"]}
    ]


def test_a_late_json_row_keeps_its_extra_choice(tmp_path):
    row = {"context": "c", "choice1": "x", "choice2": "y"}
    path = write(tmp_path, "\n".join(map(json.dumps, [row] * 150 + [row | {"choice3": "z"}])), "a.jsonl")
    assert list(choice_reader().read_inputs(path))[-1]["choices"] == ["x", "y", "z"]


@pytest.mark.parametrize("lines", [["a ||| b"], ["", "a ||| b ||| c"]])
def test_a_line_without_choices_is_named(lines):
    with pytest.raises(InputError, match="line 1"):
        list(choice_reader().read_inputs(lines))
