"""The options of `devices.choose`, kept apart so that --help needs no TensorFlow."""

from bert_tf import InputError
from bert_tf.options import Option, Options, option

BACKENDS = ("tensorflow", "jax")
ONE_MACHINE = "TF_CONFIG names several workers, but the flags ask for one machine. Unset it, or drop them."
_STRATEGIES = ("auto", "off", "mirrored", "multi_worker_mirrored", "tpu")
_DTYPES = ("auto", "float32", "bfloat16", "float16")
SERVING_DTYPE = Option("dtype", str, "float32", "Activation dtype. auto picks a GPU's fastest.", choices=_DTYPES)


class DeviceOptions(Options):
    """A resumed run may change any of these options."""

    backend: str = option(
        "auto", "auto is TensorFlow, or JAX for a TPU that TensorFlow cannot see.", choices=("auto", *BACKENDS)
    )
    distribution_strategy: str = option("auto", "auto uses all GPUs and workers.", choices=_STRATEGIES)
    tpu: str | None = option(None, "`local` on Colab, Kaggle or a TPU VM, or a TPU's name or grpc:// address.")
    tpu_zone: str | None = option(None, "The zone of a named TPU.")
    gcp_project: str | None = option(None, "The project of a named TPU.")
    num_cpu_replicas: int = option(1, "CPU devices to split a batch over, to try distributed training.", at_least=1)
    dtype: str = option(
        "auto", "Activation dtype. auto picks the fastest; a CPU then evaluates in float32.", choices=_DTYPES
    )
    xla: bool | None = option(None, "Compile the model with XLA. On by default on GPUs, TPUs and JAX.")
    pack: bool | None = option(None, "Pack short fine-tuning examples into one row. On, except with TPUStrategy.")

    def __post_init__(self) -> None:
        super().__post_init__()
        strategy, has_cpus = self.distribution_strategy, self.num_cpu_replicas > 1
        if self.wants_tpu and (strategy not in ("auto", "tpu") or has_cpus or self.xla is False):
            raise InputError(
                "A TPU has its own strategy and always uses XLA. Drop --tpu, or the flag that says otherwise."
            )
        if self.wants_tpu and self.dtype == "float16":
            raise InputError("TPUs have no float16. Use --dtype=bfloat16.")
        if has_cpus and strategy == "off":
            raise InputError("--num_cpu_replicas needs a mirrored strategy. Drop it, or --distribution_strategy=off.")

    @property
    def wants_tpu(self) -> bool:
        return self.tpu is not None or self.distribution_strategy == "tpu"

    def check_workers(self, workers: int) -> None:
        if workers == 1 and self.distribution_strategy == "multi_worker_mirrored":
            raise InputError(
                "multi_worker_mirrored needs TF_CONFIG to name two workers or more. Set it on each of them."
            )
        if workers > 1 and self.distribution_strategy in ("off", "mirrored"):
            raise InputError(ONE_MACHINE)
