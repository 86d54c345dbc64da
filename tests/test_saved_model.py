import json
import shutil
import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose

from tests import toys

CLIENT = """
import json, sys
import tensorflow as tf
served = tf.saved_model.load(sys.argv[1])
outputs = served.signatures["serving_default"](**{k: tf.constant(v) for k, v in json.load(sys.stdin).items()})
assert "bert_tf" not in sys.modules
print(json.dumps({name: value.numpy().tolist() for name, value in outputs.items()}))
"""


def test_an_export_answers_in_a_new_process_after_its_sources_are_gone(cli, tmp_path):
    model, inputs = toys.model(), toys.inputs((17, 3, 8, 11, 5))
    model.save(tmp_path / "model")
    cli("export", model=tmp_path / "model", output_dir=tmp_path / "export")
    assert "is not empty" in cli("export", model=tmp_path / "model", output_dir=tmp_path / "export", status=2).err
    shutil.rmtree(tmp_path / "model")
    moved = shutil.move(tmp_path / "export", tmp_path / "elsewhere")

    request = json.dumps({name: values.tolist() for name, values in inputs.items()})
    reply = subprocess.run([sys.executable, "-c", CLIENT, moved], input=request, text=True, capture_output=True)
    assert reply.returncode == 0, reply.stderr
    outputs, expected = json.loads(reply.stdout), model.task.serve(model.network, inputs)
    assert set(outputs) == {"logits", "next_sentence_logits", "sequence_output", "pooled_output"}
    for name in outputs:
        assert_allclose(np.array(outputs[name]), expected[name], atol=1e-5)
