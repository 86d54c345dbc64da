"""Times bert-tf and each peer in turn on the same work, and prints the tables of docs/measurements/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import ROOT, bert_tf
from benchmarks.speed import commands
from benchmarks.speed.processes import Contestant, python_of, run
from benchmarks.speed.workloads import WORKLOADS

# A contestant's environment, script, and changes to the job.
CONTESTANTS: dict[str, tuple[str | None, str, dict[str, Any]]] = {
    "bert-tf": (None, "with_bert_tf", {}),
    "bert-tf, grouped": (None, "with_bert_tf", {"grouped": True}),
    "bert-tf, ONNX": (None, "with_bert_tf", {"export": ".float"}),
    "bert-tf, ONNX int8": (None, "with_bert_tf", {"export": ".int8"}),
    "keras-hub": ("keras-hub", "with_keras_hub", {}),
    "transformers": ("peers", "with_transformers", {}),
    "transformers, grouped": ("peers", "with_transformers", {"grouped": True}),
    "transformers, autocast": ("peers", "with_transformers", {"autocast": True}),
    "transformers, grouped, autocast": ("peers", "with_transformers", {"grouped": True, "autocast": True}),
    "transformers, autocast, compiled": ("peers", "with_transformers", {"autocast": True, "compile": True}),
    "OpenVINO": ("openvino", "with_openvino", {}),
    "ONNX Runtime": ("peers", "with_onnx_runtime", {}),
}
COMMANDS = {"prepare": commands.prepare, "scale": commands.scale}
# What bert-tf sets for itself, so that the peers gain from it too: oneDNN, and glibc keeps freed memory.
PEER_SETTINGS = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_ARENA_MAX": "1",
}


def _script(environment: str | None, name: str) -> list[str]:
    return [python_of(environment) if environment else sys.executable, "-m", f"benchmarks.speed.contestants.{name}"]


def _launch(name: str, job: dict[str, Any], folder: Path) -> Contestant:
    environment, script, changes = CONTESTANTS[name]
    command = _script(environment, script)
    if name == "keras-hub" and not Path(job["model"] + ".keras_hub").exists():
        bert_tf("export", model=job["model"], format="keras_hub", output_dir=job["model"] + ".keras_hub")
    if (export := changes.get("export")) and not Path(job["model"] + export).exists():
        int8 = {"int8": True} if export == ".int8" else {}
        bert_tf("export", model=job["model"], format="onnx", output_dir=job["model"] + export, **int8)
    if name in ("ONNX Runtime", "OpenVINO") and not Path(job["model"] + ".onnx").exists():
        run([*_script("peers", "with_onnx_runtime"), "convert", job["model"]], folder / "conversion.log")
    (folder / "job.json").write_text(json.dumps(job | changes | {"threads": os.cpu_count(), "launched": time.time()}))
    return Contestant(
        [*command, str(folder / "job.json")], folder / f"{name}.log", PEER_SETTINGS if environment else {}
    )


def contest(name: str, folder: Path) -> dict[str, Any]:
    """The contestants take their rounds in turn, so that a machine whose speed drifts slows all of them alike."""
    path = folder / f"{name}.json"
    if not path.exists():
        print(f"Timing {name}.", file=sys.stderr)
        job = WORKLOADS[name].job(folder)
        # Every batch of keras-hub's has one shape and one cost, so a tenth of them will do.
        steps = dict.fromkeys(("bert-tf", *job["peers"]), job["steps"]) | {"keras-hub": -(-job["steps"] // 10)}
        running = {who: _launch(who, job | {"steps": steps[who]}, folder) for who in ("bert-tf", *job["peers"])}
        for _ in range(job["rounds"]):
            for who, contestant in running.items():
                contestant.take_turn(steps[who])
        flops = {who: job["grouped_flops" if "grouped" in who else "flops"] for who in running}
        path.write_text(json.dumps({who: one.finish() | {"flops": flops[who]} for who, one in running.items()}))
    return json.loads(path.read_text())


def table(names: list[str], folder: Path) -> Iterator[str]:
    peak = float(subprocess.check_output(_script("peers", "matrix_product"), cwd=ROOT))
    yield f"The best matrix product: {peak / 1e9:.0f} GFLOP/s.\n"
    yield "| work | library | seconds | ratio | useful FLOP/s | start-up | warm-up | peak MB |\n" + "|---" * 8 + "|"
    for name in names:
        ours = 0.0
        for contestant, result in contest(name, folder).items():
            rounds, median = result["rounds"], statistics.median(result["rounds"])
            rate = result["flops"] / median  # ratios are of rates, since grouped batches are another sample
            cells = ["", contestant] if ours else [name, "**bert-tf**"]
            cells += [f"{median:.3g} ({min(rounds):.3g}-{max(rounds):.3g})", f"**{ours / rate:.2f}×**" if ours else ""]
            cells += [f"{rate / peak:.0%}", f"{result['start_up']:.0f}", f"{result['warm_up']:.1f}"]
            yield f"| {' | '.join(cells)} | {result['megabytes']:,.0f} |"
            ours = ours or rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models, logs and results; finished contests are not run again")
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS, *COMMANDS], default=[*WORKLOADS, *COMMANDS])
    arguments = parser.parse_args()
    folder, names = arguments.folder.resolve(), [name for name in arguments.only if name in WORKLOADS]
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    tables = [table(names, folder)] if names else []
    for lines in tables + [COMMANDS[name](folder) for name in arguments.only if name in COMMANDS]:
        for line in lines:
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
