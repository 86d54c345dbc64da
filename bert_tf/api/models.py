"""`bert_tf.load`."""

from bert_tf import devices, files
from bert_tf.checkpoints import finding
from bert_tf.model import Model
from bert_tf.serving.predictor import Predictor


def load(name: files.PathLike) -> Predictor:
    """A trained model, from a hub name, a model folder, a run folder or a Google checkpoint."""
    checkpoint = finding.complete(finding.find(name))
    return Predictor(Model.trained(checkpoint, devices.choose("off", dtype="float32", xla=False)))
