"""`bert_tf.load`. It is apart from training, since an ONNX export loads without TensorFlow."""

from bert_tf import files
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import resolving
from bert_tf.distribute.options import SERVING_DTYPE
from bert_tf.options import Option, take
from bert_tf.runtime import loading
from bert_tf.tasks.base import Task
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.registry import task_of

_LOAD_OPTIONS = {
    "max_seq_length": Task.options()["max_seq_length"],
    "null_score_diff_threshold": QuestionAnswering.options()["null_score_diff_threshold"],
}
_BATCH_SIZE = Option("batch_size", int, 32, "Examples in a step.", at_least=1)


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
    dtype: str = "float32",
) -> Predictor:
    """A trained model, from a hub name, a model folder, a run folder, an ONNX export or a Google checkpoint."""
    given = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    given, batch_size = take(given, _LOAD_OPTIONS), _BATCH_SIZE.from_python(batch_size)
    dtype, checkpoint = SERVING_DTYPE.from_python(dtype), resolving.complete(resolving.resolve(name))
    return Predictor(loading.trained(checkpoint, task_of(checkpoint, **given), dtype), batch_size)
