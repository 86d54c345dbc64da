"""The options of `devices.choose`, kept apart so that --help needs no TensorFlow."""

from bert_tf.options import Option, Options, option

_STRATEGIES = ("auto", "off", "mirrored", "multi_worker_mirrored", "tpu")
_DTYPES = ("auto", "float32", "bfloat16", "float16")
SERVING_DTYPE = Option("dtype", str, "float32", "Activation dtype. auto picks a GPU's fastest.", choices=_DTYPES)


class DeviceOptions(Options):
    """A resumed run may change any of these options."""

    distribution_strategy: str = option("auto", "auto uses all GPUs and workers.", choices=_STRATEGIES)
    tpu: str | None = option(None, "`local` on a TPU VM, or a TPU's name or grpc:// address.")
    tpu_zone: str | None = option(None, "The zone of a named TPU.")
    gcp_project: str | None = option(None, "The project of a named TPU.")
    num_cpu_replicas: int = option(1, "Logical CPUs to mirror over, to try distributed training.", at_least=1)
    dtype: str = option("auto", "Activation dtype. auto picks the device's fastest.", choices=_DTYPES)
    xla: bool | None = option(None, "Compile the model with XLA. On by default on GPUs and TPUs.")
    pack: bool | None = option(None, "Pack short fine-tuning examples into one row. On, except on a TPU.")
