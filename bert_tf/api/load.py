"""`bert_tf.load`. It imports no training code, so that an ONNX export loads without TensorFlow."""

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
_BATCH_SIZE = Option("batch_size", int, 32, "The batch size.", at_least=1)


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
    dtype: str = "float32",
) -> Predictor:
    """Loads a trained model for inference.

    Args:
        name: A hub name, a model folder, a run folder, an ONNX export or a Google checkpoint.
        max_seq_length: The most tokens in an example. By default, the model's.
        null_score_diff_threshold: In question answering, how far "no answer" must outscore the best span to win.
        batch_size: The number of examples that run at once.
        dtype: The precision to compute in, such as "bfloat16".

    Returns:
        A model with the methods `predict`, `evaluate`, `embed`, `score` and `save`.

    >>> model = bert_tf.load("run", batch_size=64)
    """
    given = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    given, batch_size = take(given, _LOAD_OPTIONS), _BATCH_SIZE.from_python(batch_size)
    dtype, checkpoint = SERVING_DTYPE.from_python(dtype), resolving.complete(resolving.resolve(name))
    return Predictor(loading.trained(checkpoint, task_of(checkpoint, **given), dtype), batch_size)
