"""What `devices.choose` takes. It is apart from that, since flags must be known without TensorFlow."""

from bert_tf.options import Option, Options, option

_STRATEGIES = ("auto", "off", "mirrored", "multi_worker_mirrored", "tpu")
_DTYPES = ("auto", "float32", "bfloat16", "float16")
SERVING_DTYPE = Option("dtype", str, "float32", "Of activations. auto is the fastest that a GPU has.", choices=_DTYPES)


class DeviceOptions(Options):
    """A resumed run may change any of them."""

    distribution_strategy: str = option("auto", "auto uses all GPUs and workers.", choices=_STRATEGIES)
    tpu: str | None = option(None, "`local` on a TPU VM, or a TPU's name or grpc:// address.")
    tpu_zone: str | None = option(None, "The zone of a named TPU.")
    gcp_project: str | None = option(None, "The project of a named TPU.")
    num_cpu_replicas: int = option(1, "Mirror over logical CPUs, to try distribution.", at_least=1)
    dtype: str = option("auto", "Of activations. auto is the fastest that the device has.", choices=_DTYPES)
    xla: bool | None = option(None, "Compile the model. By default, on GPU and TPU.")
    pack: bool | None = option(None, "Let short examples share a row. On, except on a TPU. Not for records.")
