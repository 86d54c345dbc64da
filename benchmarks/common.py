"""What the benchmarks share."""

import argparse
import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

os.environ.update(DO_NOT_TRACK="1", ORT_DISABLE_TELEMETRY="1")  # some peers report to their makers

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("BERT_TF_SHARED", ROOT.parent / "shared")) / "data"
PEER_PYTHON = Path(os.environ.get("BERT_TF_PEER_PYTHON", ROOT / ".venv-peers/bin/python"))
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RECIPE = {"auto": False, "init_checkpoint": TINY, "learning_rate": 3e-4, "train_batch_size": 32, "seed": 1}


def bert_tf(command: str, **flags: object) -> None:
    """Runs a command as a user would, in a process of its own."""
    subprocess.run([sys.executable, "-m", "run_scripts.cli", *_arguments(command, flags)], check=True, cwd=ROOT)


def in_this_process(command: str, **flags: object) -> None:
    """For many short runs, each of which would otherwise spend as long on loading TensorFlow."""
    from run_scripts import cli

    if status := cli.main(_arguments(command, flags)):
        raise SystemExit(status)


def _arguments(command: str, flags: dict[str, object]) -> list[str]:
    arguments = [command, *(f"--{name}={value}" for name, value in flags.items())]
    print("bert-tf", *arguments, file=sys.stderr)
    return arguments


def peer(function: str, /, **arguments: object) -> Any:
    """Calls a function of tests/oracle.py, or of tests/oracles/, in the peers' environment."""
    process = _peers_process()
    assert process.stdout
    print(json.dumps([function, arguments]), file=process.stdin, flush=True)
    reply = json.loads(process.stdout.readline())
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply["result"]


@functools.cache
def _peers_process() -> subprocess.Popen[str]:
    """It ends with its input, when this process does."""
    command = [str(PEER_PYTHON), "-I", str(ROOT / "tests/oracle.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def eval_results(run: Path) -> dict[str, float]:
    lines = (run / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def fine_tuned(command: str, run: Path, **flags: object) -> dict[str, float]:
    """The results of a run with the recipe, and these flags besides. A finished run is not trained again."""
    bert_tf(command, output_dir=run, **RECIPE | flags)
    return eval_results(run)


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path], str]]) -> None:
    """A benchmark's command line. Each part gets a folder of its own, and returns its figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="for the runs; finished ones are not trained again")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    figures = []
    for name in arguments.only:
        (folder := arguments.folder.resolve() / name).mkdir(parents=True, exist_ok=True)
        figures.append(f"{name}: {parts[name](folder)}")
    print("\n".join(figures))
