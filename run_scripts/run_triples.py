"""Fine-tunes a model on a knowledge graph's triples as text (KG-BERT), and ranks the missing parts of held-out ones.

bert-tf triples --data_dir=umls --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from collections.abc import Sequence

from absl import flags

from bert_tf import InputError, files, log
from bert_tf.data.datasets.triples import Graph, Triple, read_names, read_triples
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.supervised import HeadTask
from data_prep import command
from run_scripts import fine_tuning, shared_flags
from run_scripts.fine_tuning import FineTuner


def define_flags(values: flags.FlagValues) -> None:
    layout = "train.tsv, dev.tsv and test.tsv, and perhaps entity2text.txt and relation2text.txt"
    flags.DEFINE_string("data_dir", None, f"A folder with {layout}.", values)
    text = "triple: classify triples as true or false, and rank heads and tails. relation: predict the relation."
    flags.DEFINE_enum("problem", "triple", ["triple", "relation"], text, values)
    flags.DEFINE_integer("negatives", 5, "Negative samples for each true training triple.", 1, None, values)
    fine_tuning.define_flags(values, HeadTask.options(), "dev_fraction", "retrain", "probe", "calibrate")


def main(values: flags.FlagValues) -> None:
    command.require(values, "data_dir", "output_dir")
    do_train, do_eval, do_predict = shared_flags.actions(values, do_train=True, do_eval=True, do_predict=True)
    train, dev, test = (
        read_triples(files.join(values.data_dir, f"{name}.tsv"), values.encoding) for name in ("train", "dev", "test")
    )
    entities, relations = (
        read_names(files.join(values.data_dir, f"{kind}2text.txt"), values.encoding) for kind in ("entity", "relation")
    )
    graph, of_relations = Graph(train, dev + test, entities, relations), values.problem == "relation"
    if of_relations:
        labels, train_rows, dev_rows = graph.relations, list(map(graph.ends, train)), list(map(graph.ends, dev))
    else:
        labels = ["false", "true"]
        train_rows = graph.with_negatives(train, values.negatives, values.seed, training=True)
        dev_rows = graph.with_negatives(dev, 1, seed=0, training=False)

    wants_dev = do_eval or (do_train and values.auto)
    splits = Splits(train_rows if do_train else None, {"": dev_rows} if wants_dev else {}, {})
    with fine_tuning.fine_tuner(values, do_train) as tuner:
        _run(values, tuner, graph, splits, labels, test if do_predict else [])


def _run(
    values: flags.FlagValues, tuner: FineTuner, graph: Graph, splits: Splits, labels: list[str], test: list[Triple]
) -> None:
    of_relations = values.problem == "relation"
    if splits.train is None and tuner.checkpoint.settings.get("labels") != labels:
        raise InputError(
            f"The model was not trained on this graph with --problem={values.problem}. "
            "Give the --problem and --data_dir that it was trained with."
        )
    model = tuner.fine_tune(Classification, splits, labels=labels).model

    def score(triples: Sequence[Triple]) -> list[float]:
        rows = list(map(graph.ends if of_relations else graph.statement, triples))
        examples = model.task.featurize(rows, model.tokenizer)
        logits = model.run(examples, values.predict_batch_size, "ranking").predictions["logits"]
        if of_relations:
            return [row[labels.index(triple.relation)] for row, triple in zip(logits.tolist(), triples, strict=True)]
        return (logits[:, 1] - logits[:, 0]).tolist()

    if test:
        slots = ("relation",) if of_relations else ("head", "tail")
        results = {"model": graph.rank(test, score, slots), "by_frequency": graph.rank(test, graph.by_frequency, slots)}
        files.write_json(path := tuner.run.result_file("test_ranks.json"), results)
        lines = (f"{name}: " + "  ".join(f"{k} {v:.3f}" for k, v in ranks.items()) for name, ranks in results.items())
        log.info("\n  ".join([f"Wrote {path}:", *lines]))


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
