"""`train_embeddings`: its loss, its scores, its prompts and its folder."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute import devices
from bert_tf.tasks.embedding.task import SIMILARITIES, Embedding
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.retrieval.rows import Corpus
from bert_tf.tasks.retrieval.search import Search
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.training import holdout
from bert_tf.training.dev_tuning import add_fitted_head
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


def trained(folder, placement=None, graded=False, **changes):
    rows = [{"text": f"{one} ?", "text_pair": f"{one} . " * n} for n, one in enumerate("ijklm", 1)]
    rows = GRADED + [row | {"label": n} for n, row in enumerate(rows)] if graded else PAIRS + rows
    task = TASK.replace(has_grades=graded, matryoshka=graded)
    chosen, start = devices.choose(**placement or {}), toys.start(num_hidden_layers=1)
    source = Packer(task.featurize_labelled(rows, start.tokenizer, training=True), chosen.pack)
    options = {"num_train_steps": 4, "train_batch_size": 7, "learning_rate": 0.01, "dropout": 0.0} | changes
    train(task, start, source, TrainingOptions(**options), chosen, RunFolder(folder))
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


@pytest.mark.slow
def test_grades_are_compared_across_the_whole_update_too(tmp_path):
    split = trained(tmp_path / "split", {"num_cpu_replicas": 2}, graded=True, gradient_accumulation_steps=2)
    assert_allclose(split, trained(tmp_path / "whole", graded=True), atol=1e-3)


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


def test_a_corpus_is_searched_whole_with_graded_gains_and_each_query_counts_once():
    shared = {"corpus": Corpus(("A", "B", "C", "unjudged"))}
    judged = [("q", "A", 1), ("q", "B", 2), ("r", "C", 1)]
    rows = [{"text": query, "text_pair": match, "relevance": gain} | shared for query, match, gain in judged]
    examples = TASK.featurize_labelled(rows, toys.start().tokenizer, training=False)
    assert examples.metadata[0].texts == ["A", "B", "C", "unjudged", "q", "r"]
    scores = TASK.evaluator.metrics(rows, examples, {"embedding": on_a_circle(10, 30, 90, 20, 0, 80)})
    of_q = (1 + 2 / np.log2(4)) / (2 + 1 / np.log2(3))  # it finds A, the unjudged one, and B
    assert scores["ndcg_at_10"] == pytest.approx((of_q + 1) / 2)


GRADED = [
    {"text": one, "text_pair": other, "label": grade}
    for one, other, grade in [
        ("a b", "a", 4.5),
        ("c", "d e f", -1),
        ("好", "bad", 0),
        ("a b", "film", 0),
        ("g", "h", 2),
    ]
]


def cosent_by_hand(cosines, grades):
    pairs = list(zip(cosines, grades, strict=True))
    return np.log(1 + sum(np.exp(20 * (low - high)) for low, a in pairs for high, b in pairs if a < b))


def vectors_of(model, texts, size=None):
    examples = model.task.featurize([{"text": text} for text in texts], model.tokenizer)
    vectors = model.run(examples, 8).predictions["embedding"][:, :size]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("matryoshka", [False, True])
def test_graded_pairs_get_the_cosent_loss_and_matryoshka_averages_it_over_prefixes(matryoshka):
    model, width = toys.model(TASK.replace(has_grades=True, matryoshka=matryoshka)), toys.CONFIG.hidden_size
    losses = []
    for size in (width, width // 2, width // 4) if matryoshka else (width,):
        one, other = (vectors_of(model, [row[name] for row in GRADED], size) for name in ("text", "text_pair"))
        losses.append(cosent_by_hand((one * other).sum(1), [row["label"] for row in GRADED]))
    assert loss_of(model, GRADED) / len(GRADED) == pytest.approx(np.mean(losses), abs=1e-3)


def test_auto_rotates_the_vectors_and_limits_the_negatives():
    many = [row | {"negative": list("abcdefghij")} for row in PAIRS]
    assert not toys.task_for(Retrieval, PAIRS).rotate
    assert toys.auto_settings(Retrieval, many).items() >= {"rotate": True, "max_negatives": 7}.items()
    examples = TASK.replace(max_negatives=2).featurize_labelled(many, toys.start().tokenizer, training=True)
    assert examples.fields["targets"].shape == (4, 4)


def test_grades_are_scored_by_spearman_and_labels_of_0_and_1_by_average_precision():
    angles = [10, 80, 40, 20, 30]  # between each pair's vectors
    rows = [row | {"text": f"q{n}"} for n, row in enumerate(GRADED)]
    predictions, cosines = {"embedding": on_a_circle(*angles, *[0] * 5)}, np.cos(np.radians(angles))

    def scores(rows):
        task = TASK.with_options({}, rows)
        examples = task.featurize_labelled(rows, toys.start().tokenizer, training=False)
        return task.evaluator.main_metric, task.evaluator.metrics(rows, examples, predictions)

    grades, (name, found) = [row["label"] for row in rows], scores(rows)
    assert name == "eval_spearman" and found["spearman"] == pytest.approx(stats.spearmanr(grades, cosines)[0])
    assert found["loss"] == pytest.approx(cosent_by_hand(cosines, grades))
    name, found = scores([row | {"label": int(row["label"] > 0)} for row in rows])  # the 1s come first and third
    assert name == "eval_average_precision" and found["average_precision"] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("activations", [(), ("identity",), ("tanh",)])
def test_rotation_keeps_every_cosine_and_puts_the_principal_axes_first(tmp_path, activations):
    task = TASK.replace(rotate=True, dense_sizes=(6,) * len(activations), dense_activations=activations)
    model, run = toys.model(task, num_hidden_layers=1), RunFolder(tmp_path)
    rows = [{"text": one, "text_pair": f"{one} film ?"} for one in "abcdefgh"]
    assert add_fitted_head(model, rows[:2], run) is model  # too few texts
    rotated, texts = add_fitted_head(model, rows, run), [text for row in rows for text in row.values()]
    assert add_fitted_head(rotated, rows, run) is rotated
    assert task_of(resolve(run.model_path)).dense_activations == (*set(activations) - {"identity"}, "identity")
    before, after = vectors_of(model, texts), vectors_of(rotated, texts)
    assert_allclose(after @ after.T, before @ before.T, atol=1e-5)
    assert_allclose(np.linalg.norm(after, axis=0), np.linalg.svd(before, compute_uv=False), atol=1e-4)


def seen_texts(task, rows, training):
    tokenizer = toys.start().tokenizer
    sequences = task.featurize_labelled(rows, tokenizer, training).sequences("input_ids")
    return {" ".join(toys.VOCABULARY[token] for token in ids[1:-1]) for ids in sequences}


def with_prompts(default="", **prompts):
    stored = Embedding(prompt=default, prompt_names=tuple(prompts), prompts=tuple(prompts.values()), max_seq_length=12)
    return dataclasses.replace(toys.start(), settings=stored.settings())


MATCHES = [{"text": "a", "text_pair": "b"}, {"text": "b", "text_pair": "c"}]
ALIKE = [row | {"label": grade} for grade, row in enumerate(MATCHES)]
BY_ROLE = {"q a", "q b", "d b", "d c"}


@pytest.mark.parametrize(
    ("stored", "given", "rows", "seen", "saved_prompts"),
    [
        ({"query": "q ", "passage": "d "}, {}, MATCHES, BY_ROLE, ("", "q ", "d ")),
        ({}, {"query_prompt": "q ", "document_prompt": "d "}, MATCHES, BY_ROLE, ("", "q ", "d ")),
        ({"default": "x ", "query": "x "}, {"query_prompt": "q "}, MATCHES, {"q a", "q b", "b", "c"}, ("q ", "q ", "")),
        ({"default": "x ", "any": "x "}, {}, MATCHES, {"x a", "x b", "x c"}, ("x ", "x ", "x ")),
        ({"query": "q ", "document": "d "}, {}, ALIKE, {"q a", "q b", "q c"}, ("q ", "q ", "d ")),
        ({"query": "q "}, {}, ALIKE, {"a", "b", "c"}, ("", "q ", "")),
        ({"query": "q ", "document": "d "}, {}, [r | {"is_query": True} for r in ALIKE], BY_ROLE, ("", "q ", "d ")),
    ],
)
def test_training_and_evaluation_use_the_prompts_that_are_saved(stored, given, rows, seen, saved_prompts):
    task = toys.task_for(Retrieval, rows, start := with_prompts(**stored), **given)
    assert seen_texts(task, rows, training=True) == seen_texts(task, rows, training=False) == seen
    assert seen_texts(task_of(start).with_options(given, rows), rows, training=False) == seen
    assert (task.prompt, task.for_role("query").prompt, task.for_role("document").prompt) == saved_prompts


def test_a_run_that_began_without_the_roles_prompts_goes_on_without_them():
    setup = toys.setup(MATCHES, checkpoint=with_prompts(query="q "))
    task = Retrieval.for_training(dataclasses.replace(setup, resumed={"task": "embedding"}))
    assert seen_texts(task, MATCHES, training=True) == {"a", "b", "c"}


def test_a_query_is_not_its_own_negative_under_another_prompt():
    task = toys.task_for(Retrieval, MATCHES, query_prompt="q ")
    assert task.featurize_labelled(MATCHES, toys.start().tokenizer, True).fields["targets"].tolist() == [[1, 2], [2, 3]]


def cloze(document, passage):
    sentences = passage.split()
    rests = (" ".join(other for other in sentences if other != one) for one in sentences)
    shared = {"passage": passage, "document": document}
    return [{"text": one, "text_pair": rest} | shared for one, rest in zip(sentences, rests, strict=True)]


def test_a_sentence_looks_for_its_passage_without_itself_in_it():
    search = Search.of([*cloze(1, "a b"), *cloze(2, "c d")])
    assert search.texts == ["a b", "c d", *"badc", *"abcd"]
    first, second, *_ = search.results(on_a_circle(0, 40, 50, 10, 0, 0, 0, 0, 0, 0), SIMILARITIES["cosine"])
    assert [(own.nearest, own.rank) for own in (first, second)] == [("c d", 2), ("a", 1)]


def test_a_search_among_one_passage_is_said_to_prove_nothing(said):
    TASK.featurize_labelled(cloze(1, "a b"), toys.start().tokenizer, training=False)
    assert "only one text to find" in said()


def test_sentences_of_one_passage_are_no_negatives_for_each_other_and_a_few_stay_in_it():
    rows = [row for n, one in enumerate("abcdefghijklm") for row in cloze(n, f"{one} {one}s {one}t {one}u")]
    examples = TASK.featurize_labelled(rows, toys.start().tokenizer, training=True)
    assert examples.fields["targets"].tolist() == [[row["document"] + 1] * 2 for row in rows]
    whole = sum(len(ids) == 9 for ids in examples.sequences("input_ids")[1::2])
    assert 0 < whole < len(rows) / 4


def test_a_document_is_held_out_whole_or_else_a_passage_is():
    for documents, unit in ((20, "document"), (1, "passage")):
        rows = [row for n in range(40) for row in cloze(n % documents, f"hello a{n} b{n}")]
        held = holdout.held_out(TASK, rows, 0.25, seed=0)
        sides = [{row[unit] for row, side in zip(rows, held, strict=True) if side == wanted} for wanted in (0, 1)]
        assert held.sum() == 30 and sides[0].isdisjoint(sides[1])


def test_graded_pairs_train_under_prompts_and_a_masked_lm_gives_the_score_before(cli, oracle, saved, tmp_path):
    toys.model(num_hidden_layers=1).save(start := tmp_path / "start")
    table = saved("graded.csv", "query,passage,verdict\n" + "".join(f"a,{t},{n / 4}\n" for n, t in enumerate("stuvw")))
    prompts, run = {"query_prompt": "q ", "document_prompt": "d "}, tmp_path / "run"
    cli("evaluate", model=start, input_file=table, output_dir=tmp_path / "before", **prompts)
    flags = {"num_train_steps": 40, "eval_steps": 40, "learning_rate": 0.01, "dropout": 0, "xla": False} | prompts
    cli("train_embeddings", init_checkpoint=start, train_file=table, dev_file=table, output_dir=run, **flags)
    results, before = toys.eval_results(run), toys.eval_results(tmp_path / "before")
    assert results["eval_pearson_before"] == pytest.approx(before["eval_pearson"], abs=1e-3)
    assert results["eval_spearman_before"] < results["eval_spearman"] == pytest.approx(1)

    compared = bert_tf.load(start).evaluate(table, baseline=start, **prompts)  # the baseline gets no prompts
    assert compared["eval_pearson"] == pytest.approx(before["eval_pearson"], abs=1e-3) and not compared["is_worse"]

    *_, theirs = oracle("settings.search", model=run / "model", texts=["a", *"stuvw"])
    ours = [json.loads(line)["similarity"] for line in (run / "dev_predictions.jsonl").read_text().splitlines()]
    assert_allclose(ours, theirs[0][1:], atol=1e-4)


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
    assert_allclose(bert_tf.load(tmp_path / "run").embed(["good z", "good y", "bad z"]), vectors, atol=1e-6)
    assert task_of(resolve(tmp_path / "run")).is_rotated
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2
    assert toys.eval_results(tmp_path / "run")["eval_recall_at_1"] == 1
