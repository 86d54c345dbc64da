"""Writes `Step.on_replica` as StableHLO, with some batches and the losses that TensorFlow gets on them."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.speed.workloads import forward_flops, make_task
from benchmarks.step import job
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute import devices
from bert_tf.modeling.config import BertConfig
from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Examples
from bert_tf.training.options import TrainingOptions
from bert_tf.training.step import Step

_BATCHES = 8  # that the timings go through in turn
_RATE = 1e-4


def export(folder: Path, task: str, config: BertConfig, length: int, batch_size: int, updates: int) -> None:
    """With the choices that the commands make on a recent GPU."""
    chosen = devices.choose(distribution_strategy="off", dtype="bfloat16", xla=True)
    model = Model(make_task(task, max_seq_length=length), Checkpoint("random", config), chosen)
    examples = _examples(task, config.vocab_size, length, _BATCHES * batch_size)
    options = TrainingOptions(
        num_train_steps=10**6, num_warmup_steps=0, train_batch_size=batch_size, learning_rate=_RATE
    )
    step = Step(model, Packer(examples, pack=task != "pretraining"), options)
    state = step.optimizer.variables | step.optimizer.moments | {"loss_scale": step.optimizer.loss_scale}
    for name, variable in state.items():
        variable.assign(job.first_value(name, variable.shape))

    shares = [next(step.batches) for _ in range(_BATCHES)]
    names = sorted(shares[0])

    @tf.function(jit_compile=True, autograph=False)
    def update(number: tf.Tensor, *share: tf.Tensor) -> tf.Tensor:
        report = step.on_replica(dict(zip(names, share, strict=True)), number)
        return sum(report[name] for name in model.network.loss_names)

    calls = [(tf.constant(number), *(share[name] for name in names)) for number, share in enumerate(shares)]
    by_handle = {id(variable.handle): name for name, variable in state.items()}
    captured = [by_handle[id(handle)] for handle in update.get_concrete_function(*calls[0]).captured_inputs]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / job.PROGRAM).write_text(update.experimental_get_compiler_ir(*calls[0])(stage="stablehlo"))
    rows = Packer(examples, pack=False).batch(tf.range(len(examples)))  # the same examples, for the peer
    stacked: dict[str, Any] = {
        job.BATCHES: {name: np.stack([share[name] for share in shares]) for name in names},
        job.ROWS: {name: np.stack(np.split(values.numpy(), _BATCHES)) for name, values in rows.items()},
    }
    for file, arrays in stacked.items():
        np.savez_compressed(folder / file, **arrays)

    masks = int(examples.fields.get("masked_lm_weights", np.zeros(1)).sum())
    described = {
        "task": task,
        "config": dataclasses.asdict(config),
        "learning_rate": _RATE,
        "flops": 3 * forward_flops(config, examples.lengths.tolist(), masks) / _BATCHES,
        # The program takes the step's number, the batch, and then these. It gives the loss, and those that it changes.
        "state": [[name, state[name].shape.as_list(), name != "loss_scale"] for name in captured],
        "losses": [float(update(*call)) for call in calls[:updates]],
    }
    (folder / job.JOB).write_text(json.dumps(described))


def _examples(task: str, vocab_size: int, length: int, count: int) -> Examples:
    """Made-up ids, as skewed as words are. Records are full but for a tenth; SQuAD's windows are half full or so."""
    random = np.random.default_rng(0)
    if task == "pretraining":
        lengths = np.where(random.random(count) < 0.1, random.integers(length // 4, length, count), length)
    else:
        lengths = np.clip(random.lognormal(np.log(0.43 * length), 0.35, count), 4, length).astype(int)
    lengths[0] = length

    def ids(*shape: int) -> np.ndarray:
        return (vocab_size ** random.random(shape)).astype(np.int32)

    def positions(size: int) -> np.ndarray:
        return np.sort([random.choice(own, size, replace=size > own) for own in lengths]).astype(np.int32)

    segments = np.concatenate([np.arange(own) > own // 3 for own in lengths], dtype=np.int32)
    fields = {"answer_positions": positions(2), "answer_weights": np.ones(count, np.float32)}
    if task == "pretraining":
        masks = round(0.15 * length + 0.5)
        fields = {
            "masked_lm_positions": positions(masks),
            "masked_lm_ids": ids(count, masks),
            "masked_lm_weights": (np.arange(masks) < 0.15 * lengths[:, None]).astype(np.float32),
            "next_sentence_labels": random.integers(2, size=count, dtype=np.int32),
        }
    return Examples({"input_ids": ids(lengths.sum()), "segment_ids": segments}, lengths.astype(np.int32), fields)
