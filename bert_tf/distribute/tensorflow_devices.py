"""TensorFlow's devices: the distribution strategy, and the precision and compiler that suit it."""

import contextlib
import dataclasses
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import tensorflow as tf

from bert_tf import InputError, files, log
from bert_tf.distribute.backend import NO_TPU
from bert_tf.distribute.cluster import LOST_WORKER, Cluster
from bert_tf.distribute.devices import Devices, fastest_dtype
from bert_tf.distribute.options import ONE_MACHINE, DeviceOptions

_CPU_INFO = Path("/proc/cpuinfo")
_LEAST_BFLOAT16_WIDTH = 256  # a narrower model spends as long on casts as its products save


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorFlowDevices(Devices):
    backend = "TensorFlow"

    strategy: tf.distribute.Strategy
    fuse_update: bool = False  # compile the optimizer's update by itself
    has_fast_bfloat16: bool = False  # a CPU that multiplies in bfloat16, which --dtype=auto may then use

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    def for_steps(self, hidden_size: int) -> Self:
        gains = self.has_fast_bfloat16 and hidden_size >= _LEAST_BFLOAT16_WIDTH
        return dataclasses.replace(self, dtype="bfloat16") if gains else self

    def scope(self) -> contextlib.AbstractContextManager:
        return self.strategy.scope()

    def uninitialized(self, shape: tuple[int, ...], dtype: str) -> tf.Tensor:
        with tf.device("CPU:0"):
            return tf.raw_ops.Empty(shape=shape, dtype=tf.as_dtype(dtype), init=False)

    def _alone(self) -> Self:
        return dataclasses.replace(self, strategy=tf.distribute.get_strategy(), cluster=Cluster())

    def _gather(self, number: int) -> list[int]:
        return _gather(self.strategy)(tf.constant([number], tf.int64)).numpy().tolist()

    @contextlib.contextmanager
    def explained_errors(self) -> Iterator[None]:
        errors = tf.errors
        lost = errors.UnavailableError, errors.AbortedError, errors.CancelledError, errors.DeadlineExceededError
        try:
            yield
        except lost as error:
            if self.cluster.workers == 1:
                raise
            raise InputError(LOST_WORKER) from error

    def check_reachable(self, flag: str, paths: str | None) -> None:
        """Refuses a local path on a TPU pod, whose hosts read the records and write the logs themselves."""
        local = [path for path in (paths or "").split(",") if path.strip() and not files.is_remote(path)]
        if self.kind == "TPU" and local:
            hosts = map(tf.DeviceSpec.from_string, self.strategy.extended.worker_devices)
            if any(host.job not in (None, "localhost") for host in hosts):
                raise InputError(
                    f"{flag}: {local[0]} is on this machine, but this TPU's hosts are other machines, which do not "
                    "share its disk. Give a gs:// path."
                )


def choose(options: DeviceOptions) -> TensorFlowDevices:
    """Call it before TensorFlow's first op, which freezes the devices."""
    strategy_name, cpus, on_tpu = options.distribution_strategy, options.num_cpu_replicas, options.wants_tpu
    gpus = [] if on_tpu else _gpus()
    cluster = Cluster() if on_tpu else Cluster.from_environment()
    options.check_workers(cluster.workers)
    if cluster.workers > 1 and cpus > 1:
        raise InputError(ONE_MACHINE)

    if on_tpu:
        kind, strategy = "TPU", _tpu_strategy(options.tpu, options.tpu_zone, options.gcp_project)
    elif cluster.workers > 1:
        log.info(f"Waiting until all {cluster.workers} workers have started.")
        kind, strategy = "GPU" if gpus else "CPU", _multi_worker(bool(gpus))
    elif cpus > 1:
        kind, strategy = "CPU", _mirrored(*_logical_cpus(cpus))
    else:
        mirrored = strategy_name == "mirrored" or (strategy_name == "auto" and len(gpus) > 1)
        kind = "GPU" if gpus else "CPU"
        strategy = _mirrored() if mirrored else tf.distribute.get_strategy()

    return TensorFlowDevices(
        strategy=strategy,
        kind=kind,
        name=tf.config.experimental.get_device_details(gpus[0]).get("device_name", "") if gpus else "",
        dtype=_dtype(options.dtype, kind, gpus),
        # On a CPU, compiling the model costs seconds for each shape and wins nothing, but the update does gain.
        xla=kind != "CPU" if options.xla is None else options.xla,
        fuse_update=options.xla is not False and not on_tpu,
        has_fast_bfloat16=kind == "CPU" and options.dtype == "auto" and not options.xla and _cpu_has_bfloat16(),
        pack=not on_tpu if options.pack is None else options.pack,
        cluster=cluster,
    )


def for_serving(dtype: str) -> TensorFlowDevices:
    """Does without XLA, so that the first answer comes at once."""
    gpus = _gpus()
    # By default TensorFlow reserves nearly all of every GPU. Once it has, or the program has set a limit, that stands.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    kind = "GPU" if gpus else "CPU"
    return TensorFlowDevices(strategy=tf.distribute.get_strategy(), kind=kind, dtype=_dtype(dtype, kind, gpus))


def _gpus() -> list[tf.config.PhysicalDevice]:
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        _warn_of_unused_driver()
    return gpus


@functools.cache
def _warn_of_unused_driver() -> None:
    if shutil.which("nvidia-smi") or os.path.exists("/proc/driver/nvidia/version"):
        log.warning(
            "This machine has an NVIDIA driver, but TensorFlow sees no GPU, so the CPU does the work. Run "
            '`pip install "tensorflow[and-cuda]"`, which is the gpu extra; on Windows, within WSL2. '
            "TF_CPP_MIN_LOG_LEVEL=0 shows what TensorFlow lacks, and CUDA_VISIBLE_DEVICES=-1 chooses the CPU."
        )


@functools.cache
def _gather(strategy: tf.distribute.Strategy) -> Callable[[tf.Tensor], tf.Tensor]:
    return tf.function(lambda row: strategy.gather(strategy.run(tf.identity, (row,)), 0), autograph=False)


def _dtype(wanted: str, kind: str, gpus: list[tf.config.PhysicalDevice]) -> str:
    details = map(tf.config.experimental.get_device_details, gpus)
    return (
        fastest_dtype(kind, (d.get("compute_capability", (0, 0))[0] for d in details)) if wanted == "auto" else wanted
    )


def _cpu_has_bfloat16() -> bool:
    """Only oneDNN uses these instructions. TensorFlow turns it on by itself where Linux reports them."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("1", "true") or not _CPU_INFO.exists():
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_CPU_INFO.read_text().split())


@functools.cache
def _mirrored(*names: str) -> tf.distribute.Strategy:
    """Cached, since two strategies on the same devices give their collectives the same keys, and abort."""
    return tf.distribute.MirroredStrategy(list(names) or None)


def _multi_worker(on_gpus: bool) -> tf.distribute.Strategy:
    """Asks for NCCL on GPUs, since by default gradients go through the hosts' memory and over gRPC."""
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if on_gpus else ways.AUTO)
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def _logical_cpus(count: int) -> list[str]:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or []) < count:
        try:
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
        except RuntimeError as error:
            raise InputError("num_cpu_replicas must come before any other TensorFlow work in the process.") from error
    return [device.name for device in tf.config.list_logical_devices("CPU")[:count]]


def _tpu_strategy(tpu: str | None, zone: str | None, project: str | None) -> tf.distribute.Strategy:
    tpu = tpu or os.environ.get("TPU_NAME") or "local"
    advice = "On a TPU VM, use --tpu=local. To run without a TPU, drop the TPU flags."
    if tpu == "local" and not tf.config.list_physical_devices("TPU"):
        raise InputError(NO_TPU.format(seen_by="TensorFlow") + " In Python, JAX needs KERAS_BACKEND=jax.")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu, zone=zone, project=project)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        if "cloud-tpu-client" in str(error):
            raise InputError(
                f"Finding the TPU {tpu!r} by its name needs `pip install cloud-tpu-client`, which is the tpu extra. "
                "On a TPU VM with one host, --tpu=local needs none."
            ) from error
        raise InputError(f"The TPU {tpu!r} could not be reached ({error}). {advice}") from error
