"""The compiled update gives the same losses outside TensorFlow, as benchmarks/step needs."""

import dataclasses

import numpy as np
import pytest

from benchmarks.step import job
from benchmarks.step.__main__ import contestant
from benchmarks.step.exporting import export
from tests import toys


@pytest.mark.slow
@pytest.mark.usefixtures("oracle")  # for its environment, which has JAX
@pytest.mark.parametrize(("task", "guesses"), [("pretraining", 2 * len(toys.VOCABULARY)), ("question_answering", 22)])
def test_jax_gets_tensorflows_losses_over_several_updates(task, guesses, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.step.exporting._RATE", 0.03)  # so that a lost update would show
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    export(
        tmp_path,
        task,
        dataclasses.replace(toys.CONFIG, num_hidden_layers=1, initializer_range=0.02),
        length=22,
        batch_size=7,
        updates=8,
    )
    expected = job.read(tmp_path)["losses"]
    assert np.ptp(expected) > 0.2
    np.testing.assert_allclose(contestant("with_jax", tmp_path, 1)["losses"], expected, rtol=2e-3)
    assert contestant("with_transformers", tmp_path, 1, "eager")["losses"][0] == pytest.approx(np.log(guesses), abs=0.1)
