"""Pretrains BERT and its relatives alike, fine-tunes each with three seeds, and prints and plots
docs/measurements/accuracy.md's comparison. It is sized for two CPU cores: --steps makes it larger.
"""

import argparse
import itertools
import random
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import DATA, eval_results, in_this_process
from benchmarks.tagging import EWT
from bert_tf import files
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.pretraining.recipes import RECIPES

Scores = dict[str, list[float]]  # each task's accuracy with each seed
MODELS: dict[str, dict[str, object]] = {  # each one's flags for `prepare`
    "BERT": {"dupe_factor": 1, "next_sentence": True},
    "no NSP": {"dupe_factor": 1, "next_sentence": False},
    "left-to-right (GPT)": {"recipe": "gpt"},
    "RoBERTa": {"recipe": "roberta"},
    "ALBERT": {"recipe": "albert", "dupe_factor": 1},
    "SpanBERT": {"recipe": "spanbert"},
    "ELMo": {"recipe": "elmo"},
}
# On long rows, a masked LM predicts by word frequency for longer than this budget lasts. Very short rows first get it
# past that: rows of 16 are already too long. The shape is the demo's.
SHORT, LONG, TOKENS_A_STEP = 10, 64, 1024
MASKS = {SHORT: 2, LONG: 10}
SHAPE = BertConfig(
    vocab_size=4000,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=256,
    max_position_embeddings=LONG,
    initializer_range=0.08,
)
SEEDS, TUNING_ROWS = (1, 2, 3), 8000
_SHARDS = sorted(map(str, (DATA / "corpus/wikipedia-en").iterdir()))
_T_95 = 4.303  # Student's, with the two degrees of freedom that three seeds give


def pretrained(name: str, steps: int, folder: Path) -> Path:
    """Half of the steps are on short rows, and half on long ones. Only the long have room for pairs."""
    own = folder / name.split(" (")[0].replace(" ", "-")
    recipe = RECIPES[str(MODELS[name].get("recipe", "bert"))]
    files.write_json(own / "config.json", recipe.adapt_config(SHAPE).fields())
    start = {"bert_config_file": own / "config.json"}
    for length, flags in ((SHORT, MODELS["no NSP" if recipe.pairs else name]), (LONG, MODELS[name])):
        train, held_out, run = (own / f"{part}-{length}" for part in ("train", "held_out", f"steps-{steps}"))
        for records, shards in ((train, _SHARDS[:-1]), (held_out, _SHARDS[-1:])):
            if not records.exists():
                paths = {"input_file": ",".join(shards), "vocab_file": folder / "vocab.txt", "output_file": records}
                lengths = {"max_seq_length": length, "max_predictions_per_seq": MASKS[length]}
                in_this_process("prepare", **paths, **lengths, masked_lm_prob=MASKS[length] / length, **flags)
        if not (run / "eval_results.txt").exists():
            in_this_process(
                "pretrain",
                input_file=train,
                eval_file=held_out,
                output_dir=run,
                auto=False,
                num_train_steps=steps // 2,
                num_warmup_steps=steps // 40,
                train_batch_size=TOKENS_A_STEP // length,
                learning_rate=3e-3,
                dropout=0,
                seed=1,
                **start,
            )
        start = {"init_checkpoint": run}
    return run


def accuracies(folder: Path, runs: Path, **changes: object) -> Scores:
    tasks = {  # one judges a whole sentence and one each word, which is where the paper found left-to-right to fail
        "SST-2": ("classify", folder / "sst2.tsv", DATA / "glue/SST-2/dev.tsv", 2),
        "EWT": ("tag", EWT["train_file"], EWT["dev_file"], 3),
    }
    scores: Scores = {task: [] for task in tasks}
    for (task, (command, train, dev, epochs)), seed in itertools.product(tasks.items(), SEEDS):
        if not ((run := runs / f"{task}-{seed}") / "eval_results.txt").exists():
            data = {"train_file": train, "dev_file": dev, "max_seq_length": LONG, "num_train_epochs": epochs}
            flags = {"learning_rate": 3e-3, "dropout": 0.1, "seed": seed, "eval_steps": 10_000}
            in_this_process(command, output_dir=run, auto=False, **data, **flags | changes)
        scores[task].append(eval_results(run)["eval_accuracy"])
    return scores


def verdict(scores: list[float], berts: list[float]) -> str:
    """By the 95% interval of the difference, pairing the runs that share a seed and so an order of the data."""
    gaps = [one - other for one, other in zip(scores, berts, strict=True)]
    gap, noise = statistics.mean(gaps), _T_95 * statistics.stdev(gaps) / len(gaps) ** 0.5
    return f"{gap:+.3f} ± {noise:.3f}{', noise' if abs(gap) <= noise else ''}"


def table_row(name: str, run: Path | None, scores: Scores, berts: Scores) -> str:
    results = eval_results(run) if run else {}
    cells = [name, ", ".join(f"{key[:-5].replace('_', ' ')} {v:.2f}" for key, v in results.items() if "_loss" in key)]
    for task, own in scores.items():
        cells += [f"{statistics.mean(own):.3f}", "" if scores is berts else verdict(own, berts[task])]
    return f"| {' | '.join(cells)} |"


def plot(models: dict[str, Scores], by_steps: dict[int, Scores], path: Path) -> None:
    figure = Figure((10, 6), layout="constrained")
    figure.suptitle("A dot for each fine-tuning seed")
    for task, (left, right) in zip(models["BERT"], figure.subplots(2, 2), strict=True):
        for name, scores in reversed(models.items()):
            left.plot(scores[task], [name] * len(SEEDS), "o", color="C0", alpha=0.6)
        for steps, scores in by_steps.items():
            right.plot([steps] * len(SEEDS), scores[task], "o", color="C0", alpha=0.6)
        right.plot(list(by_steps), [statistics.mean(scores[task]) for scores in by_steps.values()], color="C0")
        left.set(xlabel=f"{task} accuracy")
        right.set(xlabel="BERT's pretraining steps", ylabel=f"{task} accuracy")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs and ablations.png; finished runs are not trained again")
    parser.add_argument("--steps", type=int, default=8000, help=f"of {TOKENS_A_STEP} tokens each")
    arguments = parser.parse_args()
    folder, steps = arguments.folder.resolve(), arguments.steps
    new = {"bert_config_file": folder / "BERT/config.json", "vocab_file": folder / "vocab.txt"}
    if not new["vocab_file"].exists():
        text = ",".join(_SHARDS[:4])
        in_this_process("vocab", input_file=text, output_file=new["vocab_file"], vocab_size=SHAPE.vocab_size)
    header, *rows = (DATA / "glue/SST-2/train.tsv").read_text("utf-8").splitlines(keepends=True)
    (folder / "sst2.tsv").write_text(header + "".join(random.Random(0).sample(rows, TUNING_ROWS)), "utf-8")

    models: dict[str, Scores] = {}
    head = "| Model | Held-out losses | SST-2 | Difference from BERT | EWT | Difference from BERT |"
    table = [head, "|---" * 6 + "|"]
    for name in MODELS:
        run = pretrained(name, steps, folder)
        thawed = {"freeze_encoder": False} if name == "ELMo" else {}
        models[name] = accuracies(folder, run / "tuned", init_checkpoint=run, **thawed)
        table.append(table_row(name, run, models[name], models["BERT"]))
        if thawed:  # and as it is meant to be used, where a head alone needs a higher rate
            models["ELMo, frozen"] = accuracies(folder, run / "frozen", init_checkpoint=run, learning_rate=1e-2)
            table.append(table_row("ELMo, frozen", None, models["ELMo, frozen"], models["BERT"]))

    by_steps = {0: accuracies(folder, folder / "untrained", **new)}
    table.append(table_row("BERT, not pretrained", None, by_steps[0], models["BERT"]))
    for fewer in (steps // 4, steps // 2):
        run = pretrained("BERT", fewer, folder)
        by_steps[fewer] = accuracies(folder, run / "tuned", init_checkpoint=run)
        table.append(table_row(f"BERT, {fewer} steps", run, by_steps[fewer], models["BERT"]))
    plot(models, by_steps | {steps: models["BERT"]}, folder / "ablations.png")
    print("\n".join(table))


if __name__ == "__main__":
    main()
