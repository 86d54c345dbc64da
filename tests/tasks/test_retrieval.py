"""`train_embeddings`: its loss, its scores, its reader and its folder."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bert_tf
from bert_tf import InputError
from bert_tf.data.batching.packing import Packer
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute import devices
from bert_tf.tasks.embedding.task import SIMILARITIES
from bert_tf.tasks.retrieval.evaluator import Search
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.training import holdout
from bert_tf.training.loop import train
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder
from tests import toys
from tests.conftest import FIXTURES

TASK = Retrieval(max_seq_length=12, normalize=True)
PAIRS = [
    {"text": "a b", "text_pair": "the good film", "negative": ["bad", "南 京"]},
    {"text": "c", "text_pair": "The  GOOD film"},  # to this tokenizer, the same as the first's
    {"text": "c", "text_pair": "d e f g h", "negative": "a b"},
    {"text": "好", "text_pair": "bad"},
]


def loss_of(model, rows):
    examples = model.task.featurize_labelled(rows, model.tokenizer, training=True)
    batch = Packer(examples, pack=True).batch(np.arange(len(rows), dtype="int32"))
    return float(model.network.loss_sums(batch, model.network.forward(batch))["embedding"])


def by_hand(model, contests):
    """Each is a query, its match and its negatives, which are run one at a time."""

    def vector(text):
        return model.run(model.task.featurize([{"text": text}], model.tokenizer), 1).predictions["embedding"][0]

    return -sum(special.log_softmax([20 * vector(q) @ vector(text) for text in texts])[0] for q, *texts in contests)


@pytest.mark.parametrize("pooling", ["mean", "cls+max"])
def test_no_text_is_a_negative_for_its_equal_or_for_a_query_that_it_matches(pooling):
    model, film = toys.model(TASK.replace(pooling=pooling)), "the good film"
    contests = [
        ("a b", film, "bad", "南 京", "d e f g h", "bad"),
        ("c", film, "bad", "南 京", "a b", "bad"),
        ("c", "d e f g h", "bad", "南 京", "a b", "bad"),
        ("好", "bad", film, "南 京", film, "d e f g h", "a b"),
    ]
    assert loss_of(model, PAIRS) == pytest.approx(by_hand(model, contests), abs=1e-4)


def test_texts_of_one_label_are_each_others_matches_and_never_negatives():
    rows = [{"text": text, "label": label} for text, label in (("a", 1), ("b c", "x"), ("d", 1), ("e", "x"))]
    contests = [("a", "d", "b c", "e"), ("d", "a", "b c", "e"), ("b c", "e", "a", "d"), ("e", "b c", "a", "d")]
    model = toys.model(TASK)
    assert loss_of(model, rows) == pytest.approx(by_hand(model, contests), abs=1e-4)
    twice = TASK.featurize_labelled([*rows, {"text": "A", "label": "x"}], model.tokenizer, training=True)
    assert twice.fields["targets"][:, 0].tolist() == [1, 2, 1, 2, 1]


def trained(folder, placement=None, **changes):
    rows = PAIRS + [{"text": f"{one} ?", "text_pair": f"{one} . " * n} for n, one in enumerate("ijklm", 1)]
    chosen, start = devices.choose(**placement or {}), toys.start(num_hidden_layers=1)
    source = Packer(TASK.featurize_labelled(rows, start.tokenizer, training=True), chosen.pack)
    options = {"num_train_steps": 4, "train_batch_size": 7, "learning_rate": 0.01, "dropout": 0.0} | changes
    train(TASK, start, source, TrainingOptions(**options), chosen, RunFolder(folder))
    return [row["loss"] for row in toys.metrics(folder, "train")]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder and the losses of a run that splits no update."""
    folder = tmp_path_factory.mktemp("whole")
    return folder, trained(folder)


@pytest.mark.parametrize(
    ("placement", "parts"),
    [
        ({"num_cpu_replicas": 2}, 3),
        pytest.param({"num_cpu_replicas": 2, "pack": False}, 1, marks=pytest.mark.slow),
        pytest.param({"num_cpu_replicas": 2, "xla": True}, 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_negatives_come_from_the_whole_update_however_it_is_split(whole, tmp_path, placement, parts):
    folder, losses = whole
    assert_allclose(trained(tmp_path, placement, gradient_accumulation_steps=parts), losses, atol=1e-4)
    assert toys.trained_alike(tmp_path, folder)


def on_a_circle(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1) * 3


def test_scores_of_pairs_by_hand():
    search = Search.of_pairs([["q", "A", "N"], ["q", "B"], ["r", "B"]])
    assert search.texts == ["A", "N", "B", "q", "r"]
    first, _, last = search.results(on_a_circle(20, 10, 90, 0, 80), SIMILARITIES["cosine"])  # q finds N, A, B
    ndcg = (1 / np.log2(3) + 1 / np.log2(4)) / (1 + 1 / np.log2(3))
    wanted = {"recall_at_1": 0, "recall_at_10": 1, "mrr": 0.5, "ndcg_at_10": ndcg}
    assert (first.nearest, first.rank, last.rank) == ("N", 2, 1)
    assert {name: first.scores[name] for name in wanted} == pytest.approx(wanted)
    assert [own.rank for own in search.results(np.ones((5, 2)), SIMILARITIES["cosine"])] == [
        2,
        2,
        3,
    ]  # ties go against it


def test_a_labelled_text_never_finds_itself_and_one_with_no_fellow_is_not_scored():
    results = Search.by_label(["a", "b", "c"], ["x", "x", "y"]).results(on_a_circle(0, 50, 20), SIMILARITIES["cosine"])
    assert [(own.nearest, own.rank) for own in results] == [("c", 2), ("c", 2), ("a", None)]


@pytest.mark.parametrize(
    ("name", "content", "row"),
    [
        ("a.csv", "text,text_pair,negative\nq,p,n\n", {"text": "q", "text_pair": "p", "negative": ["n"]}),
        ("a.tsv", "positive\tanchor\tnegative_1\tnegative_2\np\tq\t\tn\n", {"text_pair": "p", "negative": ["n"]}),
        ("a.jsonl", [{"query": "q", "pos": ["p"], "neg": ["m", "n"]}], {"text_pair": "p", "negative": ["m", "n"]}),
        ("a.csv", "question,context,answer\nq,p,a\n", {"text": "q", "text_pair": "p"}),
        ("a.csv", "问题,答案\n好,差\n", {"text": "好", "text_pair": "差"}),
        ("a.csv", "text,category\nq,x\nr,y\n", {"text": "q", "label": "x"}),
    ],
)
def test_the_usual_tables_are_read(saved, name, content, row):
    assert reader_for(Retrieval, TableOptions()).read_file(saved(name, content), True)[0].items() >= row.items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentence1,sentence2,label\na,b,0\nc,d,1\n", "every pair would count as a match"),
        ("one,two\na,b\n", "neither an obvious match"),
        ("text,text_pair\na,b\nc,\n", "line 3: 'text_pair' is empty"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        reader_for(Retrieval, TableOptions()).read_file(saved("a.csv", content), True)


def test_labelled_pairs_are_read_once_the_others_are_left_out(saved):
    table = saved("a.csv", "sentence1,sentence2,label\na,b,0\nc,['d'],1\n")
    rows = reader_for(Retrieval, TableOptions(ignore_labels=("0",))).read_file(table, True)
    assert rows == [{"text": "c", "text_pair": "d"}]


def test_rows_that_share_a_text_or_a_small_label_are_held_out_together():
    pairs = [{"text": f"q{n // 2}", "text_pair": f"p{(n + 1) // 2}-{n // 4}"} for n in range(40)]  # chains of four
    for rows in (pairs, [{"text": f"t{n}", "label": n // 4} for n in range(40)]):
        held = holdout.held_out(TASK, rows, 0.3, seed=0).reshape(10, 4)
        assert held.sum() == 12 and (held.all(1) == held.any(1)).all()


def test_it_learns_to_search_and_sentence_transformers_gives_the_same_vectors(cli, oracle, saved, tmp_path):
    rows = [
        {"text": f"{one} ?", "text_pair": f"the {other}"} for one, other in zip("abcdefgh", "stuvwxyz", strict=True)
    ]
    flags = {"train_file": (table := saved("pairs.jsonl", rows)), "dev_file": table, "test_file": table}
    flags |= {"init_checkpoint": FIXTURES / "families-v1/dense", "output_dir": (run := tmp_path / "run")}
    flags |= {"eval_steps": 50, "xla": False}
    output = cli(
        "train_embeddings", num_train_steps=150, train_batch_size=8, learning_rate=0.01, dropout=0, **flags
    ).err
    results = toys.eval_results(run)
    assert "before training:" in output and results["eval_recall_at_1_before"] < 0.5
    assert results["eval_recall_at_1"] == results["test_mrr"] == results["eval_ndcg_at_10"] == 1
    assert json.loads((run / "dev_predictions.jsonl").read_text().splitlines()[0])["found"] == "the s"

    texts, model = ["a ?", "the good film 好"], bert_tf.load(run)
    assert model.embed(texts).shape == (2, 5) and model.evaluate(rows)["eval_mrr"] == 1
    assert_allclose(
        model.embed(texts), oracle("features.sentence_vectors", model=run / "model", texts=texts), atol=1e-5
    )


@pytest.mark.slow
def test_auto_trains_on_labels_from_python(tmp_path):
    toys.model(num_hidden_layers=1).save(tmp_path / "start")
    rows = [{"text": f"{word} {letter}", "label": word} for word in ("good", "bad", "好") for letter in "abcdefghij"]
    own = {
        "auto": True,
        "retrain": False,
        "num_train_steps": 100,
        "eval_steps": 20,
        "best_metric": "eval_loss",
        "dropout": 0,
        "output_dir": tmp_path / "run",
    }
    vectors = bert_tf.fine_tune(tmp_path / "start", "embedding", train=rows, **own).embed(["good z", "good y", "bad z"])
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2
    assert toys.eval_results(tmp_path / "run")["eval_recall_at_1"] == 1
