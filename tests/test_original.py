"""Against the outputs of google-research/bert itself."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.runtime.model import Model
from tests import original_lines, toys
from tests.conftest import GOLDEN


@pytest.fixture(scope="module")
def expected():
    return json.loads((GOLDEN / "tf1/expected.json").read_text())


@pytest.fixture
def batch_file(expected, tmp_path):
    batch = expected["batch"]
    return toys.write_records(tmp_path / "batch", ({name: batch[name][i] for name in batch} for i in range(3)))


def test_outputs(expected):
    model = Model.trained(resolve(GOLDEN / "tf1"), devices.choose())
    inputs = {name: np.array(expected["batch"][name]) for name in ("input_ids", "input_mask", "segment_ids")}
    outputs = model.network.encoder(inputs)
    real = outputs["sequence_output"].numpy()[inputs["input_mask"] == 1]
    assert_allclose(real, np.concatenate(expected["sequence_output"]), atol=1e-5, rtol=0)
    assert_allclose(outputs["pooled_output"], expected["pooled_output"], atol=1e-5, rtol=0)


def test_losses(cli, expected, batch_file, tmp_path):
    checkpoint = GOLDEN / "tf1/bert_model.ckpt"
    cli("pretrain", do_eval=True, input_file=batch_file, init_checkpoint=checkpoint, output_dir=tmp_path / "run")
    results = toys.eval_results(tmp_path / "run")
    for name in ("masked_lm_loss", "next_sentence_loss"):
        assert results[name] == pytest.approx(expected[name], abs=1e-5)


def test_five_steps_of_bert_adam(cli, expected, batch_file, tmp_path, monkeypatch):
    run, training = tmp_path / "run", dict(expected["training"])
    losses = training.pop("loss_after_n_steps")
    monkeypatch.setattr("bert_tf.training.run_folder._KEPT_CHECKPOINTS", 10)
    flags = {"input_file": batch_file, "init_checkpoint": GOLDEN / "tf1", "output_dir": run, **training}
    cli("pretrain", auto=False, optimizer="bert_adam", train_batch_size=3, save_checkpoints_steps=5, **flags)
    assert_allclose([row["loss"] for row in toys.metrics(run, "train")[:6]], losses, atol=1e-4, rtol=0)
    assert toys.largest_difference(run / "model.ckpt-5", GOLDEN / "tf1-after-5-steps") < 1e-4


def test_its_records_train_with_its_command_line(cli, unpublished, tmp_path):
    shape = {"vocab_size": 30522, "max_position_embeddings": 512, "num_hidden_layers": 1}
    config = toys.write_model_files(tmp_path, hidden_act="gelu", **shape)
    cli(
        "pretrain",
        f"--input_file={unpublished}/original.tfrecord",
        f"--output_dir={tmp_path}/out",
        f"--bert_config_file={config['bert_config_file']}",
        *["--do_train=True", "--do_eval=True", "--train_batch_size=8", "--max_seq_length=128"],
        *["--max_predictions_per_seq=20", "--num_train_steps=20", "--num_warmup_steps=10", "--learning_rate=2e-2"],
        *["--use_tpu=False", "--num_tpu_cores=8", "--iterations_per_loop=1000", "--max_eval_steps=10"],
    )
    results = toys.eval_results(tmp_path / "out")
    names = "global_step loss masked_lm_accuracy masked_lm_loss next_sentence_accuracy next_sentence_loss"
    assert list(results) == names.split()
    assert results["global_step"] == 20
    assert results["masked_lm_loss"] < np.log(30522) - 0.5


def test_its_command_line_keeps_a_warm_up_that_outlasts_the_run(cli, batch_file, tmp_path):
    flags = {"bert_config_file": GOLDEN / "tf1/bert_config.json", "input_file": batch_file, "train_batch_size": 3}
    cli("pretrain", do_train=True, num_train_steps=3, output_dir=tmp_path / "run", **flags)
    rates = [row["learning_rate"] for row in toys.metrics(tmp_path / "run", "train")]
    assert rates == pytest.approx([5e-5 * step / 10_000 for step in range(3)])


@pytest.mark.parametrize("name", original_lines.LINES)
def test_its_command_lines_give_the_numbers_that_they_gave_before_auto_was_the_default(name, tmp_path):
    stored = json.loads((original_lines.DATA / "numbers.json").read_text())[name]
    numbers = original_lines.LINES[name](tmp_path / "run")
    assert numbers.keys() == stored.keys()
    for key, value in stored.items():
        assert numbers[key] == pytest.approx(value, rel=1e-4, abs=1e-7), key
