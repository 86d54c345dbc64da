"""The `pretrain` command and its run folder."""

import errno
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints.resolving import resolve, saved_steps
from bert_tf.distribute.devices import choose
from bert_tf.errors import InputError
from bert_tf.runtime.inference import Inference
from bert_tf.training import loop
from bert_tf.training.pretraining import pretrain
from bert_tf.training.pretraining_options import PretrainingOptions
from bert_tf.training.run_folder import RunFolder
from tests import toys
from tests.conftest import FIXTURES


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for number in (1, 2):
        toys.write_records(folder / f"train {number}", toys.records(11, seed=number))
    return toys.write_model_files(folder, num_hidden_layers=1) | {
        "auto": False,
        "input_file": folder / "train *",
        "eval_file": toys.write_records(folder / "held_out", toys.records(10, seed=3)),
        "train_batch_size": 4,
        "learning_rate": 0.02,
        "num_train_steps": 12,
        "num_warmup_steps": 2,
        "save_checkpoints_steps": 4,
    }


@pytest.fixture(scope="module")
def finished(flags, tmp_path_factory):
    return toys.trained_by("pretrain", tmp_path_factory.mktemp("finished"), flags)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_run_learns_and_leaves_its_record(finished):
    evaluations = toys.metrics(finished, "eval")
    assert [row["step"] for row in evaluations] == [0, 4, 8, 12]
    assert toys.eval_results(finished)["loss_before"] == pytest.approx(evaluations[0]["loss"], abs=1e-6)
    assert evaluations[-1]["masked_lm_loss"] < evaluations[0]["masked_lm_loss"] - 0.3
    assert toys.eval_results(finished)["loss"] == pytest.approx(evaluations[-1]["loss"], abs=1e-6)
    assert list(saved_steps(str(finished))) == [8, 12]
    events = tf.compat.v1.train.summary_iterator(str(next(finished.glob("events.out.tfevents*"))))
    logged = [tf.make_ndarray(v.tensor) for event in events for v in event.summary.value if v.tag == "train/loss"]
    assert logged == pytest.approx([row["loss"] for row in toys.metrics(finished, "train")])


def test_the_card_has_the_held_out_scores(finished):
    card, loss = (finished / "model/README.md").read_text("utf-8"), toys.eval_results(finished)["masked_lm_loss"]
    assert f"| masked_lm_loss | {loss:.4f} |" in card and "was trained on the records" not in card


def at_step(monkeypatch, step, event):
    """Calls `event` once, as the update that reaches this step begins."""
    advance, events = loop._Loop._advance, [event]

    def disturbed(self, stop):
        if stop == step and events:
            events.pop()()
        return advance(self, stop)

    monkeypatch.setattr(loop._Loop, "_advance", disturbed)


@pytest.mark.slow
def test_a_run_outlives_sigterm_a_torn_checkpoint_ctrl_c_and_a_full_disk(cli, flags, finished, tmp_path, monkeypatch):
    at_step(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGTERM))
    assert "Stopped at step 5" in cli("pretrain", output_dir=tmp_path, status=143, **flags).err
    assert resolve(tmp_path).settings["global_step"] == 5

    weights = tmp_path / "checkpoints/step-5/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    at_step(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    output = cli("pretrain", output_dir=tmp_path, status=130, **flags).err
    signal.signal(signal.SIGINT, before)
    assert "step 5 cannot be read" in output and "Resuming at step 4" in output and "Stopped at step 7" in output

    with monkeypatch.context() as patch:  # the evaluation of step 8 is given up, and the next run makes up for it
        patch.setattr(Inference, "run", lambda *_: signal.raise_signal(signal.SIGTERM))
        (tmp_path / "checkpoints/step-7/bert_tf.json").unlink()
        output = cli("pretrain", output_dir=tmp_path, status=143, **flags).err
    assert "step-7 has no bert_tf.json" in output and "Stopped at step 8" in output
    with (tmp_path / "metrics.jsonl").open("ab") as stream:
        stream.write(bytes(50))

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        at_step(patch, 12, lambda: patch.setattr(os, "fsync", no_space))
        output = cli("pretrain", output_dir=tmp_path, status=2, **flags).err
    assert "No space left" in output and "goes on from step 8" in output

    cli("pretrain", output_dir=tmp_path, **flags)
    assert toys.trained_alike(tmp_path, finished)
    assert toys.eval_results(tmp_path) == pytest.approx(toys.eval_results(finished), abs=1e-4)
    assert toys.metrics(tmp_path, "eval") == [pytest.approx(row, abs=1e-4) for row in toys.metrics(finished, "eval")]
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["step-12", "step-8"]


def test_a_second_run_on_one_folder_is_refused_even_with_overwrite(cli, flags, run, finished):
    with files.locked(run):
        assert "Another command is at work" in cli("pretrain", output_dir=run, overwrite=True, status=2, **flags).err
    assert toys.largest_difference(run, finished) == 0


def test_where_a_folder_cannot_be_locked_the_earlier_run_gives_way():
    earlier, later = RunFolder("ram://contested"), RunFolder("ram://contested")
    with earlier.claimed({}, {}, False):
        earlier.begin(0, 9)
        with later.claimed({}, {}, False):
            later.begin(0, 9)
            later.add_metrics(1, "train", {"loss": 1.0})
        with pytest.raises(InputError, match="Another run has begun"):
            earlier.add_metrics(1, "train", {"loss": 2.0})
    assert [row["loss"] for row in RunFolder("ram://contested").history] == [1.0]


def test_training_on_a_truncated_record_file_names_it_before_the_first_step(cli, flags, tmp_path):
    (tmp_path / "cut").write_bytes(Path(flags["eval_file"]).read_bytes()[:-20])
    output = cli("pretrain", output_dir=tmp_path / "run", status=2, **flags | {"input_file": tmp_path / "cut"}).err
    assert f"{tmp_path / 'cut'} is damaged or cut short" in output and "Training" not in output


def test_the_same_command_is_complete_and_more_steps_go_on(cli, flags, run, finished):
    assert "is complete" in cli("pretrain", output_dir=run, **flags).err
    assert toys.largest_difference(run, finished) == 0
    assert "past the 9" in cli("pretrain", output_dir=run, status=2, **flags | {"num_train_steps": 9}).err
    cli("pretrain", output_dir=run, gradient_accumulation_steps=2, **flags | {"num_train_steps": 15})
    assert [row["step"] for row in toys.metrics(run, "train")] == list(range(1, 16))
    assert toys.eval_results(run)["global_step"] == 15
    first, second = RunFolder(run).record["commands"]  # of the four, those that trained
    assert (first["first_step"], second["first_step"], second["directory"]) == (0, 12, os.getcwd())
    assert shlex.split(second["command"])[:3] == ["bert-tf", "pretrain", f"--output_dir={run}"]
    assert f"--input_file={flags['input_file']}" in shlex.split(second["command"])
    assert second["inputs"]["eval_file"] == str(flags["eval_file"]) and second["starting_model"] is None


def test_a_warm_up_that_would_outlast_the_run_is_shortened_once_and_for_all(cli, flags, tmp_path):
    own = {name: value for name, value in flags.items() if name not in ("num_warmup_steps", "eval_file")}
    assert "10000 is too long for 20 steps" in cli("pretrain", output_dir=tmp_path, **own | {"num_train_steps": 20}).err
    del own["auto"]  # a run goes on as it began
    cli("pretrain", output_dir=tmp_path, **own | {"num_train_steps": 42})
    rates = [row["learning_rate"] for row in toys.metrics(tmp_path, "train")]
    shares = [0, 0.5, *((20 - step) / 18 for step in range(2, 20)), *((42 - step) / 40 for step in range(20, 42))]
    assert rates == pytest.approx([0.02 * share for share in shares])


def test_other_settings_or_data_are_refused_and_nothing_is_lost(cli, flags, run, finished):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for change, message in [
        ({"learning_rate": 0.5}, "learning_rate was 0.02 and is now 0.5"),
        ({"input_file": flags["eval_file"]}, "the training data differs"),
        ({"init_checkpoint": finished}, "--init_checkpoint differs"),
        ({"auto": True}, "began with --noauto"),
        ({"init_checkpoint": run, "overwrite": True}, "lies in --output_dir"),
    ]:
        assert message in cli("pretrain", output_dir=run, status=2, **flags | change).err
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_overwrite_starts_again_and_spares_the_users_files(cli, flags, run):
    (run / "notes.txt").write_text("mine")
    cli("pretrain", output_dir=run, overwrite=True, **flags | {"num_train_steps": 2, "eval_file": ""})
    assert list(saved_steps(str(run))) == [2]
    assert (run / "notes.txt").exists() and not (run / "eval_results.txt").exists()


def test_a_model_folder_that_is_not_a_runs_is_never_replaced(cli, flags, finished, tmp_path):
    shutil.copytree(finished / "model", tmp_path / "model")
    assert "no bert-tf run wrote" in cli("pretrain", output_dir=tmp_path, overwrite=True, status=2, **flags).err


def test_without_training_the_folders_own_model_is_used(cli, flags, run, finished, tmp_path):
    toys.model(num_hidden_layers=1).save(tmp_path / "other")
    output = cli("pretrain", do_eval=True, output_dir=run, init_checkpoint=tmp_path / "other", **flags)
    assert "not --init_checkpoint" in output.err
    assert toys.eval_results(run) == {k: v for k, v in toys.eval_results(finished).items() if "before" not in k}


def test_a_second_phase_at_a_greater_length_starts_from_the_first(cli, finished, tmp_path):
    longer = toys.write_records(tmp_path / "long", toys.records(8, length=40))
    short = {"num_train_steps": 2, "auto": False}
    cli("pretrain", input_file=longer, init_checkpoint=finished, output_dir=tmp_path / "two", **short)
    assert resolve(tmp_path / "two").settings["max_seq_length"] == 40
    assert 0 < toys.largest_difference(tmp_path / "two", finished) < 1e-3
    too_long = toys.write_records(tmp_path / "longer", toys.records(8, length=41))
    output = cli("pretrain", input_file=too_long, init_checkpoint=finished, output_dir=tmp_path / "three", status=2)
    assert "only 40 positions" in output.err


def test_raw_text_continues_released_weights_on_masked_words_alone(cli, tiny, tmp_path):
    (tmp_path / "text.txt").write_text("The river runs to the sea.\nIt is cold in the winter.\n" * 20)
    (tmp_path / "vocab.txt").write_text("\n".join(resolve(tiny).tokenizer.vocabulary), encoding="utf-8")
    text = {"input_file": tmp_path / "text.txt", "vocab_file": tmp_path / "vocab.txt", "max_seq_length": 16}
    cli("prepare", output_file=tmp_path / "out/records", next_sentence=False, max_predictions_per_seq=3, **text)
    flags = {"input_file": tmp_path / "out/*", "output_dir": tmp_path / "run", "num_train_steps": 2, "xla": False}
    assert "checkpoint's pooler, next_sentence" in cli("pretrain", init_checkpoint=tiny, **flags).err
    assert toys.metrics(tmp_path / "run", "train")[0]["loss"] < 5  # random weights give 10.3
    assert json.loads((tmp_path / "run/model/config.json").read_text())["architectures"] == ["BertForMaskedLM"]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(cli, flags, tmp_path):
    wild = {"learning_rate": 1e30, "save_checkpoints_steps": 1, "eval_file": ""}  # step 1 has rate 0; step 2 ruins all
    output = cli("pretrain", output_dir=tmp_path, status=2, **flags | wild).err
    assert "not finite at step 3" in output and "checkpoints/step-2" in output
    assert list(saved_steps(str(tmp_path))) == [1, 2]


def test_out_of_memory_names_accumulation_and_precision(cli, flags, tmp_path, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(loop._Loop, "_advance", exhausted)
    output = cli("pretrain", output_dir=tmp_path, status=2, **flags).err
    assert "--gradient_accumulation_steps" in output and "--dtype" in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_predictions_per_seq": 10}, "max_predictions_per_seq=5, but the command has max_predictions_per_seq=10"),
        ({"input_file": "nothing*"}, "no file matches nothing*"),
        ({"input_file": __file__, "do_train": True, "auto": False}, "is not a record file"),  # the original's line
        ({"input_file": FIXTURES / "records-v1/tiny.*"}, "another vocabulary"),
        ({"train_batch_size": 0}, "--train_batch_size is 0"),
        ({"learning_rat": 1}, "Did you mean: learning_rate"),
    ],
)
def test_wrong_input_is_named_before_anything_is_written(cli, flags, tmp_path, change, message):
    assert message in cli("pretrain", output_dir=tmp_path / "run", status=2, **flags | change).err
    assert not (tmp_path / "run").exists()


def test_a_vocabulary_one_entry_larger_than_the_config(cli, flags, tmp_path):
    size = len(toys.VOCABULARY)
    small = toys.write_model_files(tmp_path, vocab_size=size - 1)
    output = cli("pretrain", output_dir=tmp_path / "run", status=2, **flags | small).err
    assert f"has {size} entries, but the config's vocab_size is {size - 1}" in output


def test_faults_deep_in_a_record_file_are_named(cli, flags, finished, tmp_path):
    rows = list(toys.records(9))
    whole = Path(toys.write_records(tmp_path / "whole", rows)).read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-20])
    toys.write_records(tmp_path / "mixed", [*rows, *toys.records(1, length=9)])
    rows[5]["input_ids"][2] = 5000
    toys.write_records(tmp_path / "ids", rows)
    for name, message in [("cut", "damaged"), ("ids", "input_ids beyond"), ("mixed", "different lengths")]:
        output = cli("pretrain", eval_file=tmp_path / name, init_checkpoint=finished, output_dir=tmp_path, status=2).err
        assert f"{tmp_path / name} " in output and message in output and len(output.splitlines()) <= 3, output


def test_a_fault_in_the_evaluation_data_keeps_the_training_so_far(cli, flags, tmp_path, monkeypatch):
    path = Path(toys.write_records(tmp_path / "held_out", toys.records(10)))
    at_step(monkeypatch, 2, lambda: path.write_bytes(path.read_bytes()[:-20]))
    cli("pretrain", output_dir=tmp_path / "run", eval_steps=3, status=2, **flags | {"eval_file": path})
    assert list(saved_steps(str(tmp_path / "run"))) == [3]


def test_python_calls_the_sequence_with_a_checkpoint_and_no_flags(flags, finished, tmp_path):
    run, options = RunFolder(tmp_path), PretrainingOptions()
    model = pretrain(None, str(flags["eval_file"]), resolve(finished), options, choose(), run, do_train=False)
    assert model.step == 12
    assert run.eval_results()["loss"] == pytest.approx(toys.eval_results(finished)["loss"], abs=1e-6)
