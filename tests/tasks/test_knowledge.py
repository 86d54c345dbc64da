"""Knowledge graphs: as facts beside a text (K-BERT), and as text themselves (KG-BERT)."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.data.datasets.triples import Graph, Triple
from bert_tf.evaluation.summary import describe
from bert_tf.modeling.deberta_config import DebertaConfig
from bert_tf.tasks import layout
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.knowledge import Knowledge
from tests import toys

TOKENIZER = toys.start().tokenizer
TRIPLES = "南京\ta\t好\n南京\tb\tgood\n南京\tc\tbad\n南\td\te\nfilm\tf\tg\nthe film\th\ti\nab\tj\tk\n"


def knowledge(folder, text=TRIPLES):
    (folder / "graph.spo").write_text(text, "utf-8")
    return Knowledge.read(folder / "graph.spo")


def batch_of(task, *texts):
    return Packer(task.featurize([{"text": text} for text in texts], TOKENIZER), True).batch(tf.range(len(texts)))


def test_two_facts_at_most_follow_the_longest_whole_word_and_see_only_it(tmp_path):
    batch = batch_of(Classification(labels=("x", "y"), knowledge_file=knowledge(tmp_path)), "南京 abc the film 南")
    tokens = [toys.VOCABULARY[index] for index in batch["input_ids"][0]]
    assert " ".join(tokens) == "[CLS] 南 京 a ##b ##c the film 南 [SEP] a 好 b good h i"
    assert batch["position_ids"][0].numpy().tolist() == [*range(10), 3, 4, 3, 4, 8, 9]
    expected = np.zeros((16, 16), bool)
    for group in (range(10), (1, 2, 10, 11), (1, 2, 12, 13), (6, 7, 14, 15)):
        expected[np.ix_(group, group)] = True
    assert (layout.encoder_inputs(batch)["attention_mask"][0] == expected).numpy().all()


@pytest.mark.parametrize(("blocks", "reached"), [(1, [1, 2]), (2, [0, 1, 2, 3, 4])])
def test_a_fact_never_reaches_an_unrelated_word_within_one_block(tmp_path, blocks, reached):
    tasks = [
        Tagging(labels=("x", "y"), max_seq_length=20, knowledge_file=knowledge(tmp_path, f"南京\ta\t{x}\n"))
        for x in "好差"
    ]
    network = toys.model(tasks[0], num_hidden_layers=blocks).network
    one, other = (network.forward(batch_of(task, "南京 good"))["logits"].numpy()[0, :5] for task in tasks)
    assert (one != other).any(1).nonzero()[0].tolist() == reached


def test_a_model_keeps_its_facts_and_packing_changes_nothing(cli, tmp_path):
    model = toys.model(Classification(labels=("x", "y"), max_seq_length=20, knowledge_file=knowledge(tmp_path)))
    texts, folder = ["南京 good the film bad . the film a", "南京", "film"], tmp_path / "model"
    alone = [model.network.forward(batch_of(model.task, text))["logits"][0, 0] for text in texts]
    model.save(folder)
    (tmp_path / "graph.spo").unlink()
    answers = bert_tf.load(folder).predict(texts)
    assert_allclose([list(answer["scores"].values()) for answer in answers], tf.nn.softmax(alone), atol=1e-5)
    assert "miss this model's facts" in cli("export", model=folder, output_dir=tmp_path / "export", status=2).err
    (folder / "knowledge.tsv").write_text("a\tb\tc\n")
    with pytest.raises(bert_tf.InputError, match="that it was trained with"):
        bert_tf.load(folder)


def test_training_on_keeps_a_models_facts_unless_the_user_drops_them(tmp_path):
    task = Classification(labels=("x", "y"), max_seq_length=20, knowledge_file=knowledge(tmp_path))
    toys.model(task, num_hidden_layers=1).save(tmp_path / "k")
    rows = [{"text": "film", "label": "x"}, {"text": "南京", "label": "y"}]
    options = {"train": rows, "max_seq_length": 20, "num_train_steps": 1, "verbose": False}
    bert_tf.fine_tune(tmp_path / "k", **options).save(tmp_path / "on")
    assert (tmp_path / "on/knowledge.tsv").read_text("utf-8") == TRIPLES
    assert toys.task_for(Classification, rows, resolve(tmp_path / "k"), knowledge_file="").knowledge_file is None


def test_the_log_gives_the_texts_own_length_and_the_share_that_got_facts(tmp_path, caplog):
    task = Classification(labels=("x", "y"), knowledge_file=knowledge(tmp_path))
    rows = [{"text": text} for text in ("南京", "good bad", "bad bad", "好差")]
    with caplog.at_level("INFO", "bert_tf"):
        describe("train", rows, task.featurize(rows, TOKENIZER), task, TOKENIZER)
    assert "4 rows, 4 tokens on average, of 128 allowed; 25% got facts" in caplog.text


def test_a_line_that_is_no_triple_is_named(tmp_path):
    with pytest.raises(bert_tf.InputError, match="line 3"):
        knowledge(tmp_path, "a\tb\tc\n\na b c\n")


GRAPH = Graph([Triple("a", "r", "b"), Triple("a", "r", "c"), Triple("d", "s", "e")], [Triple("a", "r", "d")], {}, {})


def test_an_entity_and_a_relation_may_have_one_name():
    graph = Graph([Triple("0", "0", "a_b")], [], {"0": "virus"}, {"0": "causes"})
    assert graph.statement(Triple("0", "0", "a_b")) == {"text": "virus causes", "text_pair": "a b"}


def test_ranks_are_filtered_and_a_tie_is_half_a_loss():
    # For the tail, b and c are true and do not compete, e wins and a ties. For the head, nothing comes close.
    scores = {"arb": 9, "arc": 9, "are": 6, "ara": 5, "ard": 5}
    ranks = GRAPH.rank(
        [Triple("a", "r", "d")], lambda triples: [scores.get("".join(t), 0) for t in triples], ("head", "tail")
    )
    assert ranks == {"mean_rank": (1 + 2.5) / 2, "mrr": (1 + 1 / 2.5) / 2, "hits_at_1": 0.5, "hits_at_10": 1}


def test_negatives_change_one_end_and_training_knows_no_held_out_triple():
    def negatives(training):
        rows = GRAPH.with_negatives([Triple("a", "r", "b")], 200, 0, training)
        assert [row["label"] for row in rows] == ["true"] + ["false"] * 200
        return {row["text"][0] + row["text_pair"] for row in rows[1:]}

    assert negatives(False) == {"aa", "ae", "bb", "cb", "db", "eb"}
    assert negatives(True) == negatives(False) | {"ad"}


def test_the_command_learns_relations_and_ranks_them(cli, tmp_path):
    for name, heads in (("train", "abcdef"), ("dev", "g"), ("test", "hi")):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{h}\tlikes\tgood\n{h}\thates\tbad\n" for h in heads))
    flags = toys.write_model_files(tmp_path, num_hidden_layers=1) | {"max_seq_length": 12, "learning_rate": 0.02}
    flags |= {"num_train_steps": 40, "eval_steps": 40}
    cli("triples", data_dir=tmp_path, output_dir=tmp_path / "run", problem="relation", **flags)
    assert json.loads((tmp_path / "run/test_ranks.json").read_text())["model"]["mean_rank"] == 1
    refused = cli("triples", data_dir=tmp_path, output_dir=tmp_path / "run", do_eval=True, status=2)
    assert "not trained on this graph with --problem=triple" in refused.err


def test_a_header_orders_the_columns_and_a_spreadsheets_quotes_go(tmp_path):
    (tmp_path / "graph.tsv").write_text(
        'Object\tSubject\tPredicate\r\n"好"\t"南京"\t"a"\r\n"""b"""\tfilm\t5" c\r\n', "utf-8"
    )
    read = Knowledge.read(tmp_path / "graph.tsv")
    assert read.text == '南京\ta\t好\nfilm\t5" c\t"b"\n'
    toys.model(Classification(labels=("x", "y"), max_seq_length=9, knowledge_file=read)).save(tmp_path / "model")
    assert task_of(resolve(tmp_path / "model")).knowledge_file.text == read.text


@pytest.mark.parametrize(
    ("task", "architecture"),
    [(Classification, "BertForSequenceClassification"), (Tagging, "BertForTokenClassification")],
)
def test_an_imported_models_head_is_kept_when_facts_are_added(task, architecture, tmp_path):
    imported = toys.stored({"architecture": architecture, "labels": ["x", "y"]}, {"classifier.bias": np.zeros(2)})
    assert task(labels=("x", "y"), knowledge_file=knowledge(tmp_path)).keeps_heads(imported)
    assert not task(labels=("x", "z"), knowledge_file=knowledge(tmp_path)).keeps_heads(imported)


def test_an_architecture_that_ignores_given_positions_refuses_facts():
    start = dataclasses.replace(toys.start(), config=DebertaConfig(vocab_size=len(toys.VOCABULARY)))
    rows = [{"text": "film", "label": label} for label in "ab"]
    with pytest.raises(bert_tf.InputError, match="cannot put a fact"):
        toys.task_for(Classification, rows, start, knowledge_file=object())
