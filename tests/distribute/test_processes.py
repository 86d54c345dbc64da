"""Training in real processes: on two workers, and killed. `make test-slow` runs these."""

import os
import random
import signal
import time

import pytest

from tests import jobs, toys

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("BERT_TF_KILLS", 2))


@pytest.mark.parametrize(
    ("make_job", "auto"),
    [
        (jobs.pretraining, False),
        (jobs.fast, True),
        (jobs.modernbert, False),
        (jobs.fine_tuning, True),
        (jobs.distillation, True),
        (jobs.embeddings, False),
    ],
)
def test_a_run_killed_at_random_moments_ends_with_an_undisturbed_runs_weights(cli, tmp_path, make_job, auto):
    steps, choose = 100 + 10 * KILLS, random.Random(make_job.__name__)
    compiling = {} if make_job is jobs.pretraining else {"xla": False}  # XLA costs each new process seconds
    job, run = make_job(tmp_path, num_train_steps=steps, dropout=0.2, auto=auto, **compiling), tmp_path / "killed"
    cli(job[0], **job[1], output_dir=tmp_path / "undisturbed")
    # A checkpoint is written every 7 steps, so many kills fall within one. The last falls among the final writes.
    for step in [*sorted(choose.sample(range(steps - 30), KILLS - 1)), steps]:
        with jobs.running(job, run) as (process,):
            jobs.wait_for_step(process, run, step)
            time.sleep(choose.uniform(0, 0.05))
            process.kill()
            jobs.ended(process, -signal.SIGKILL)
    cli(job[0], **job[1], output_dir=run)
    assert toys.trained_alike(run, tmp_path / "undisturbed")
    assert toys.eval_results(run) == pytest.approx(toys.eval_results(tmp_path / "undisturbed"), abs=1e-4)
    assert [row["step"] for row in toys.metrics(run, "train")] == [
        row["step"] for row in toys.metrics(tmp_path / "undisturbed", "train")
    ]
    assert not list(run.rglob("*.partial"))


def test_two_workers_give_one_workers_weights_after_one_is_killed(cli, tmp_path):
    job, run = jobs.pretraining(tmp_path, num_train_steps=30, dropout=0, eval_steps=10, auto=False), tmp_path / "two"
    with jobs.running(job, run, workers=2) as (chief, worker):
        jobs.wait_for_step(chief, run, 9)
        worker.kill()
        assert "Start the same command again on every worker" in jobs.ended(chief, 2)
    with jobs.running(job, run, workers=2) as (chief, worker):
        assert "The chief writes the results" in jobs.ended(worker)
        assert "Resuming at step" in (output := jobs.ended(chief)) and "2 CPUs on 2 workers" in output
    cli(job[0], **job[1], output_dir=tmp_path / "one")
    assert toys.trained_alike(run, tmp_path / "one")
    assert toys.metrics(run, "eval")[-1] == pytest.approx(toys.metrics(tmp_path / "one", "eval")[-1], abs=1e-4)
    assert len(toys.metrics(run, "train")) == 30 and len(list(run.glob("events.*"))) == 2  # the chief's, each time


def test_sigterm_on_one_worker_stops_both_at_a_checkpoint_that_one_machine_goes_on_from(cli, tmp_path):
    job = jobs.fine_tuning(tmp_path, num_train_steps=200, dropout=0, save_checkpoints_steps=1000, auto=False, xla=False)
    with jobs.running(job, tmp_path / "two", workers=2) as (chief, worker):
        jobs.wait_for_step(chief, tmp_path / "two", 4)
        worker.terminate()
        assert all("Stopped at step" in jobs.ended(process, 143) for process in (chief, worker))
    assert "Resuming at step" in cli(job[0], **job[1], output_dir=tmp_path / "two").err
    cli(job[0], **job[1], output_dir=tmp_path / "one")
    assert toys.trained_alike(tmp_path / "two", tmp_path / "one")
