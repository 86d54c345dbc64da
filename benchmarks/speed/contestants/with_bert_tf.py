"""bert-tf with its defaults. A round is an epoch, so it includes shuffling and packing."""

from collections.abc import Callable

import numpy as np

import bert_tf
from benchmarks.speed.contestants.timing import Job, measure, read_job
from benchmarks.speed.workloads import make_task
from data_prep.command import prepare_process
from run_scripts.runtime import start_tensorflow


def train(job: Job) -> None:
    from bert_tf.checkpoints.resolving import resolve
    from bert_tf.data.batching.packing import Packer
    from bert_tf.data.records.record_reader import Records
    from bert_tf.distribute import devices
    from bert_tf.runtime.model import Model
    from bert_tf.tasks.examples import Examples
    from bert_tf.training.options import TrainingOptions
    from bert_tf.training.step import Step

    task = make_task(job["task"], max_seq_length=job["length"])
    model = Model.to_train(task, resolve(job["model"]), devices.choose(), seed=0)

    grouped = job.get("grouped", False)

    def column(name: str) -> list:
        return [example[name] for example in job["grouped_examples" if grouped else "examples"]]

    tokens = {name: np.concatenate(column(name), dtype=np.int32) for name in ("input_ids", "segment_ids")}
    types = {"targets": np.int32, "answer_positions": np.int32, "answer_weights": np.float32}
    fields = {name: np.array(column(name), kind) for name, kind in types.items() if name in job["examples"][0]}
    examples = Examples(tokens, np.array([len(ids) for ids in column("input_ids")], np.int32), fields)
    source = Records(job["records"], "records") if "records" in job else Packer(examples, True, group_by_length=grouped)
    if "word_ids" in job:
        source.word_ids = lambda: np.array(job["word_ids"])  # type: ignore[method-assign]

    settings = TrainingOptions(
        num_train_steps=10**6,
        num_warmup_steps=0,
        train_batch_size=job["batch_size"],
        learning_rate=job["learning_rate"],
        gradient_accumulation_steps=2 if grouped else 1,  # as `--auto` has it
    )
    model.step = job["steps"] - 1  # so that the warm-up ends an epoch
    step = Step(model, source, settings)

    def run(steps: int) -> None:
        if step.run_to(model.step + steps)["diverged"]:
            raise RuntimeError("Training diverged, and so stopped short.")

    measure(job, lambda: run(1), lambda: run(job["steps"]))


def predict(job: Job) -> None:
    model = bert_tf.load(job["model"] + job.get("export", ""))
    run: Callable = model.embed if job.get("embed") else model.predict
    measure(job, lambda: run(job["texts"][:32]), lambda: run(job["texts"]))


if __name__ == "__main__":
    prepare_process()
    job = read_job()
    if "export" not in job:
        start_tensorflow(long_rows=job["task"] != "classification")  # as the commands do
    (predict if "texts" in job else train)(job)
