"""Runs an exported update through JAX's XLA, on a GPU if there is one. Prints its figures as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

from benchmarks.step import job


def compiled(program: str, donated: list[int], device: Any) -> Any:
    """The arguments `donated` become the outputs after the first, in place, as TensorFlow's variables do."""
    with make_ir_context():
        module = ir.Module.parse(program)
        main = ir.SymbolTable(module.operation)["main"]
        aliases = {
            argument: {"tf.aliasing_output": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), output)}
            for output, argument in enumerate(donated, 1)
        }
        main.arg_attrs = [ir.DictAttr.get(aliases.get(number, {})) for number in range(len(main.arguments))]
        options = backend.get_compile_options(num_replicas=1, num_partitions=1)
        return device.client.compile_and_load(str(module), [device], options)


def run(folder: Path, steps: int) -> dict[str, Any]:
    described, device = job.read(folder), jax.devices()[0]
    batches = [[jax.device_put(batch[name]) for name in sorted(batch)] for batch in job.batches(folder / job.BATCHES)]
    numbers = [jax.device_put(np.int32(step)) for step in range(max(steps, len(batches)))]
    state = [jax.device_put(job.first_value(name, shape)) for name, shape, _ in described["state"]]
    changed = [index for index, (_, _, changes) in enumerate(described["state"]) if changes]
    program = compiled((folder / job.PROGRAM).read_text(), [1 + len(batches[0]) + i for i in changed], device)

    def update(step: int) -> Any:
        loss, *values = program.execute([numbers[step], *batches[step % len(batches)], *state])
        for index, value in zip(changed, values, strict=True):
            state[index] = value
        return loss

    return {
        "losses": [float(update(step)) for step in range(len(described["losses"]))],
        "seconds": job.step_times(update, steps),
        "bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
        "device": device.device_kind,
    }


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]), int(sys.argv[2]))))
