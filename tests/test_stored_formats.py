"""What users stored with an earlier release still opens. These fixtures are never made again."""

import json
import shutil
from pathlib import Path

import pytest

import bert_tf
from tests import toys

RUN = Path(__file__).parent / "fixtures/run-v1"
SETTINGS = {"max_seq_length": 12, "train_batch_size": 4, "learning_rate": 0.02, "num_train_steps": 60, "dropout": 0}


def test_a_version_1_model_folder_gives_the_answers_that_it_gave():
    stored = [json.loads(line) for line in (RUN / "run/test_predictions.jsonl").read_text("utf-8").splitlines()]
    answers = bert_tf.load(RUN / "run/model").predict(["a good film", "差"])
    assert [answer["label"] for answer in answers] == ["好", "bad"]
    for answer, old in zip(answers, stored, strict=True):
        assert answer["scores"] == pytest.approx(old["scores"], abs=1e-5)


def test_a_version_1_run_folder_is_known_as_complete_and_goes_on(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "copy")
    flags = {"data_dir": folder, "init_checkpoint": folder / "start", "output_dir": folder / "run", **SETTINGS}
    assert "is complete" in cli("classify", **flags).err
    assert "Resuming at step 60" in cli("classify", **flags | {"num_train_steps": 62}).err
    assert toys.eval_results(folder / "run")["eval_accuracy"] == 1
