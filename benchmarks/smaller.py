"""Makes embedding models smaller, by distillation and by trimming the vocabulary. See docs/measurements/accuracy.md."""

import csv
import itertools
import json
import random
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, bert_tf, eval_results, peer, run_parts
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.datasets import squad
from bert_tf.distillation.vectors.task import cosines
from data_prep.corpus.documents import read_chunks

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = 500  # of each kind, on which the trimmed model is compared


def _pairs(name: str, path: Path) -> list[dict[str, str]]:
    rows = [{"text": row["question"], "text_pair": row["context"]} for row in squad.read_file(DATA / "squad" / name)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def _ndcg(model: object, dev: Path, scores: Path) -> float:
    if not (scores / "eval_results.txt").exists():
        bert_tf("evaluate", model=model, input_file=dev, output_dir=scores)
    return eval_results(scores)["eval_ndcg_at_10"]


def student(folder: Path) -> str:
    """The student reads only the texts of SQuAD's training file. The dev questions then search the dev passages."""
    import bert_tf as library

    _pairs("train-v1.1-part.json", train := folder / "train.jsonl")
    rows, run = _pairs("dev-v1.1.json", dev := folder / "dev.jsonl"), folder / "run"
    if not (run / "comparison.json").exists():
        bert_tf("distill", teacher=TEACHER, train_file=train, output_dir=run, num_train_epochs=1, dev_fraction=0.01)
    theirs, ours = _ndcg(TEACHER, dev, folder / "teacher-scores"), _ndcg(run, dev, folder / "student-scores")

    # The models take turns, and only this process's CPU time counts, so that other work disturbs the ratio little.
    models, seconds = [library.load(name) for name in (TEACHER, run)], np.zeros((6, 2))
    for turn in range(len(seconds)):
        texts = [row["text"] for row in rows[turn::100]] + [row["text_pair"] for row in rows[turn::500]]
        for which, model in enumerate(models):
            began = time.process_time()
            model.embed(texts)
            seconds[turn, which] = time.process_time() - began
    ratios = seconds[1:, 0] / seconds[1:, 1]  # the first turn traces
    return (
        f"nDCG at 10 {ours:.3f}, which is {ours / theirs:.1%} of the teacher's {theirs:.3f}; "
        f"{np.median(ratios):.2f} times its speed ({ratios.min():.2f} to {ratios.max():.2f}); "
        f"cosine {eval_results(run)['eval_cosine']:.3f} on held-out training texts"
    )


def _documents(name: str) -> list[list[str]]:
    chunks = itertools.groupby(read_chunks(str(DATA / "corpus" / name))[1], lambda chunk: chunk.document)
    return [[sentence for chunk in own for sentence in chunk.sentences] for _, own in chunks]


def trimming(folder: Path) -> str:
    """The last English file and every eighth Chinese article are held out."""
    import bert_tf as library

    chinese, small = _documents("wikipedia-zh/wiki_00"), folder / "trimmed"
    sample = ({"text": "\n".join(own)} for number, own in enumerate(chinese) if number % 8)
    (folder / "zh.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sample))
    paths = [*sorted((DATA / "corpus/wikipedia-en").iterdir())[:-1], folder / "zh.jsonl"]
    flags = {"format": "model_folder", "trim_vocabulary": ",".join(map(str, paths)), "overwrite": True}
    bert_tf("export", model=MULTILINGUAL, output_dir=small, **flags)

    with (DATA / "intents/banking77-test.csv").open() as stream:
        questions = [row["text"] for row in csv.DictReader(stream)]
    reviews = (DATA / "chinese/chnsenticorp/test.tsv").read_text().splitlines()[1:]
    kinds = {
        "English Wikipedia": list(itertools.chain(*_documents("wikipedia-en/wiki_19"))),
        "Chinese Wikipedia": list(itertools.chain(*chinese[::8])),
        "English bank questions": questions,
        "Chinese reviews": [line.split("\t")[-1] for line in reviews],
    }
    models = [library.load(name) for name in (MULTILINGUAL, small)]
    tokenizers = [library.Tokenizer.from_pretrained(name) for name in (MULTILINGUAL, small)]
    sizes = [sum(value.size for value in resolve(name).weights.values()) for name in (MULTILINGUAL, small)]
    lines = [
        f"{len(tokenizers[1].vocabulary):,} tokens, {sizes[1]:,} of {sizes[0]:,} weights: {sizes[1] / sizes[0]:.1%}"
    ]
    for kind, texts in kinds.items():
        texts = random.Random(0).sample(texts, min(TEXTS, len(texts)))
        changed = [text for text in texts if len({tuple(own.encode(text).tokens) for own in tokenizers}) > 1]
        # The other texts have the same rows of the word table, and so the same vectors. Some are run to check that.
        run = [*changed, *[text for text in texts if text not in changed][:20]]
        measured = cosines(*(model.embed(run) for model in models))
        assert measured[len(changed) :].min() > 1 - 1e-5
        mean, unknown = 1 - (1 - measured).sum() / len(texts), [t.unknown_words(texts).total() for t in tokenizers]
        lines.append(
            f"{kind}: mean cosine {mean:.4f}, least {measured.min():.3f}; {len(changed)} of {len(texts)} texts have "
            f"other tokens; {unknown[1]} unknown tokens, and {unknown[0]} before"
        )
    texts = [text for own in kinds.values() for text in own[:8]]
    gap = np.abs(models[1].embed(texts) - peer("features.sentence_vectors", model=str(small), texts=texts)).max()
    return "\n  ".join([*lines, f"sentence-transformers' vectors from the folder differ by {gap:.1e}"])


if __name__ == "__main__":
    run_parts(__doc__, {"student": student, "trimming": trimming})
