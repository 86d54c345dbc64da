"""Whole commands, from launch to exit: `prepare` beside the original's algorithm, and growth with the data."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import DATA, TINY
from benchmarks.speed.processes import Usage, python_of, run
from benchmarks.speed.workloads import VOCAB_FILE

_WIKIPEDIA = DATA / "corpus/wikipedia-en"


def _ours(folder: Path, name: str, **flags: object) -> Usage:
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    return run([sys.executable, "-m", "run_scripts.cli", name, *arguments], folder / f"{name}.log")


def prepare(folder: Path) -> Iterator[str]:
    """The peer reads only a sentence a line, so it gets the text split already. We get it raw."""
    from data_prep.corpus.documents import read_chunks

    documents = (chunk.sentences for path in sorted(_WIKIPEDIA.iterdir()) for chunk in read_chunks(str(path))[1])
    (folder / "sentences.txt").write_text("".join("\n".join(document) + "\n\n" for document in documents), "utf-8")
    flags = {"vocab_file": VOCAB_FILE, "dupe_factor": 5, "output_file": folder / "wikipedia.tfrecord"}
    ours = sorted((_ours(folder, "prepare", input_file=_WIKIPEDIA, **flags) for _ in range(3)), key=lambda u: u.seconds)
    arguments = [f"--{flag}={value}" for flag, value in (flags | {"input_file": folder / "sentences.txt"}).items()]
    command = [python_of("model-garden"), "-m", "official.nlp.data.create_pretraining_data", *arguments]
    theirs, median = run(command, folder / "model-garden.log"), ours[1]
    yield "| `prepare`, 20 MB, dupe factor 5 | seconds | ratio | peak MB |\n|---|---|---|---|"
    spread = f"{ours[0].seconds:.1f}-{ours[2].seconds:.1f}"
    yield f"| **bert-tf** | {median.seconds:.1f} ({spread}) | | {median.megabytes:,.0f} |"
    ratio = theirs.seconds / median.seconds
    yield f"| tf-models-official, one run | {theirs.seconds:.0f} | **{ratio:.1f}×** | {theirs.megabytes:,.0f} |"


def _repeated_wikipedia(folder: Path, times: int) -> dict[str, Path]:
    """The flags that prepare one file of the sample, over and over."""
    with (folder / "repeated.txt").open("wb") as stream:
        stream.writelines(path.read_bytes() for path in sorted(_WIKIPEDIA.iterdir()) * times)
    return {"input_file": folder / "repeated.txt", "output_file": folder / "scale.tfrecord"}


def scale(folder: Path) -> Iterator[str]:
    header, *rows = (DATA / "glue/SST-2/train.tsv").read_text("utf-8").splitlines(keepends=True)
    shards = sorted(map(str, _WIKIPEDIA.iterdir()))
    yield "| command | data | seconds | peak MB |\n|---|---|---|---|"
    lines = []
    for times in (1, 10):
        table = folder / f"sst2-{times}.tsv"
        table.write_text(header + "".join(rows[: 3200 * times]), "utf-8")
        text = {"input_file": ",".join(shards[: 2 * times]), "vocab_file": VOCAB_FILE, "dupe_factor": 5}
        training = {"init_checkpoint": TINY, "train_file": table, "num_train_epochs": 1, "overwrite": True}
        runs: list[tuple[str, str, dict]] = [
            ("prepare", f"{2 * times} MB", text | {"output_file": folder / "scale.tfrecord"}),
            ("classify", f"{3200 * times:,} rows", training | {"output_dir": folder / "scale"}),
            ("predict", f"{3200 * times:,} rows", {"model": folder / "scale", "input_file": table}),
        ]
        for order, (name, data, flags) in enumerate(runs):
            usage = _ours(folder, name, **flags)
            lines.append((order, times, f"| `{name}` | {data} | {usage.seconds:.1f} | {usage.megabytes:,.0f} |"))
    usage = _ours(folder, "prepare", **text | _repeated_wikipedia(folder, 10))
    lines.append((0, 100, f"| `prepare` | 200 MB | {usage.seconds:.1f} | {usage.megabytes:,.0f} |"))
    (folder / "scale.tfrecord").unlink()  # 2 GB
    yield from (line for *_, line in sorted(lines))
