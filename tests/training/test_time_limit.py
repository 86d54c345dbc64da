"""--time_limit, on a clock that only the steps advance."""

import dataclasses
import json
import re
import shutil
import types

import pytest

from bert_tf import InputError, invocation
from bert_tf.training import time_limit
from bert_tf.training.options import TrainingOptions
from bert_tf.training.schedule import Schedule
from bert_tf.training.tensorflow_update import TensorFlowUpdate
from tests import jobs, toys


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second until 40 have passed, and then two."""
    clock, run = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now), TensorFlowUpdate.run

    def timed(self, batches, first_step, rates):
        clock.now += len(rates) * (1 if clock.now < 40 else 2)
        return run(self, batches, first_step, rates)

    monkeypatch.setattr(TensorFlowUpdate, "run", timed)
    for module in ("loop", "step", "time_limit"):
        monkeypatch.setattr(f"bert_tf.training.{module}.time", clock)
    monkeypatch.setattr(invocation.Invocation, "seconds_elapsed", property(lambda _: clock.now))
    return clock


def rates(run):
    return {row["step"]: row["learning_rate"] for row in toys.metrics(run, "train")}


@pytest.mark.slow
def test_a_run_on_a_slowing_machine_ends_in_time_and_is_repeated_and_resumed_exactly(cli, clock, tmp_path):
    name, flags = jobs.fast(tmp_path, xla=False)
    del flags["learning_rate"], flags["num_warmup_steps"], flags["eval_steps"]
    run = tmp_path / "run"
    said = cli(name, **flags, time_limit="2m", output_dir=run).err
    assert 108 <= clock.now <= 120
    total = json.loads((run / "run.json").read_text())["total_steps"]
    assert max(rates(run)) == total and rates(run)[total] < 0.05 * max(rates(run).values())

    chosen = re.search("replace --time_limit with (.*)", said)[1].split()
    assert any(flag.startswith("--earlier_plans=") for flag in chosen)
    cli(name, *chosen, **flags, output_dir=tmp_path / "again")  # so the trial steps left no trace either
    assert toys.trained_alike(run, tmp_path / "again")

    shutil.rmtree(run / "model")
    shutil.rmtree(run / f"checkpoints/step-{total}")
    assert "Resuming at step" in cli(name, **flags, time_limit="120s", output_dir=run).err
    assert toys.trained_alike(run, tmp_path / "again") and rates(run)[total] == rates(tmp_path / "again")[total]
    assert "is complete" in cli(name, **flags, output_dir=run).err

    clock.now = 0.0  # another limit goes on from the finished run
    assert "To repeat" not in cli(name, **flags, time_limit="30s", output_dir=run).err
    assert 20 <= clock.now <= 30 and max(rates(run)) > total + 10


@pytest.mark.slow
def test_fine_tuning_shares_the_limit_between_its_two_runs_and_never_stretches_them(cli, clock, tmp_path):
    name, flags = jobs.fine_tuning(tmp_path, xla=False, time_limit="90s")
    del flags["best_metric"], flags["dev_file"], flags["eval_steps"]
    cli(name, **flags, num_train_epochs=50, keep_best=False, output_dir=tmp_path / "cut")
    assert 65 <= clock.now <= 90 and (tmp_path / "cut/held_out/model").exists()

    clock.now = 0.0
    cli(name, **flags, num_train_steps=12, auto=False, output_dir=tmp_path / "whole")
    assert list(rates(tmp_path / "whole").values()) == [Schedule(1e-3, 1, 12, False)(step) for step in range(12)]


def test_a_limit_that_has_passed_still_gives_a_model(cli, clock, tmp_path):
    name, flags = jobs.pretraining(tmp_path, auto=False, xla=False, eval_file="", num_warmup_steps=10_000)
    assert "is too short" in cli(name, **flags, time_limit="1s", output_dir=tmp_path / "run").err
    assert max(rates(tmp_path / "run")) == time_limit._FEWEST_STEPS and max(rates(tmp_path / "run").values()) == 1e-3


@pytest.mark.parametrize(
    ("step", "total", "first_rate"),
    [(1000, 1100, 0.99), (9000, 9100, 0.125), (9900, 40_000, 0.79)],
    ids=["cut short in its warm-up", "cut short in its decay", "made longer near its end"],
)
def test_a_stopped_run_with_another_limit_learns_and_decays(step, total, first_rate):
    options = TrainingOptions(learning_rate=1.0, num_warmup_steps=2000, num_train_steps=total)
    run = types.SimpleNamespace(record={"total_steps": 10_000}, has_model=True)
    choices = time_limit.TimeLimit(options, total, run, time_limit.OtherWork())._going_on(options, step, total)
    schedule = Schedule.of(dataclasses.replace(options, **choices), None)
    assert schedule(step) == pytest.approx(first_rate, abs=0.01) and schedule(total - 1) < 0.02 * first_rate


def test_a_revision_keeps_the_rates_before_it_and_decays_from_where_they_were():
    revised = Schedule(1.0, 2, 8, original=False, earlier_plans=((6, 10),))
    assert [revised(step) for step in range(9)] == pytest.approx([0, 0.5, 1, 0.875, 0.75, 0.625, 0.5, 0.25, 0])
    held_longer = Schedule(1.0, 0, 8, original=False, decay_proportion=0.5, earlier_plans=((1, 4),))
    assert [held_longer(step) for step in range(9)] == pytest.approx([1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0])


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10m", 600), ("1.5H", 5400), ("1h 30m", 5400)])
def test_durations(text, seconds):
    assert TrainingOptions(time_limit=text).time_limit_seconds == seconds


@pytest.mark.parametrize("text", ["10", 600, "0s", "-5m", "2d", "soon", ""])
def test_a_duration_needs_a_unit(text):
    with pytest.raises(InputError, match="with its unit"):
        TrainingOptions(time_limit=text)
