"""Where a model runs: the distribution strategy, and the precision and compiler that suit its devices."""

import contextlib
import dataclasses
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bert_tf import InputError, files, log
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.options import DeviceOptions


@dataclasses.dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    kind: str  # CPU, GPU or TPU
    dtype: str = "float32"  # of activations; weights are always float32
    xla: bool = False  # compile the model, which needs static shapes
    fuse_update: bool = False  # compile the optimizer's update by itself
    pack: bool = True  # let short examples share a row
    cluster: Cluster = dataclasses.field(default_factory=Cluster)

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def policy(self) -> str:
        return "float32" if self.dtype == "float32" else f"mixed_{self.dtype}"

    def alone(self) -> "Devices":
        """Returns devices for work that this worker does alone."""
        if self.cluster.workers == 1:
            return self
        return dataclasses.replace(self, strategy=tf.distribute.get_strategy(), cluster=Cluster())

    def gather(self, number: int) -> list[int]:
        """Returns every worker's `number`. It blocks until all workers have called it."""
        if self.cluster.workers == 1:
            return [number]
        return _gather(self.strategy)(tf.constant([number], tf.int64)).numpy().tolist()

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

    def __str__(self) -> str:
        workers = f" on {self.cluster.workers} workers" * (self.cluster.workers > 1)
        return f"{self.replicas} {self.kind}{'s' * (self.replicas > 1)}{workers}, {self.dtype}{', XLA' * self.xla}"


def choose(**keywords: Any) -> Devices:
    """Chooses devices from `DeviceOptions`' fields. Call it before TensorFlow's first op, which freezes the devices."""
    _check_environment()
    options = DeviceOptions(**keywords)
    strategy_name, cpus = options.distribution_strategy, options.num_cpu_replicas
    dtype, xla = options.dtype, options.xla
    on_tpu = options.tpu is not None or strategy_name == "tpu"
    gpus = [] if on_tpu else _gpus()
    if on_tpu and (strategy_name not in ("auto", "tpu") or cpus > 1 or xla is False):
        raise InputError("A TPU has its own strategy and always uses XLA. Drop --tpu, or the flag that says otherwise.")
    if cpus > 1 and strategy_name == "off":
        raise InputError("--num_cpu_replicas needs a mirrored strategy. Drop it, or --distribution_strategy=off.")

    cluster = Cluster() if on_tpu else Cluster.from_environment()
    if cluster.workers == 1 and strategy_name == "multi_worker_mirrored":
        raise InputError("multi_worker_mirrored needs TF_CONFIG to name two workers or more. Set it on each of them.")
    if cluster.workers > 1 and (strategy_name in ("off", "mirrored") or cpus > 1):
        raise InputError("TF_CONFIG names several workers, but the flags ask for one machine. Unset it, or drop them.")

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

    if dtype == "auto":
        dtype = _fastest_dtype(kind, gpus)
    if on_tpu and dtype == "float16":
        raise InputError("TPUs have no float16. Use --dtype=bfloat16.")
    # On a CPU, compiling the model costs seconds for each shape and wins nothing, but the update does gain.
    compile_model = kind != "CPU" if xla is None else xla
    fuse_update = xla is not False and not on_tpu
    pack = not on_tpu if options.pack is None else options.pack
    return Devices(strategy, kind, dtype, compile_model, fuse_update, pack, cluster)


def for_serving(dtype: str = "float32") -> Devices:
    """Chooses one device, without XLA, so that the first answer comes at once."""
    _check_environment()
    gpus = _gpus()
    # By default TensorFlow reserves nearly all of every GPU. Once it has, or the program has set a limit, that stands.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    kind = "GPU" if gpus else "CPU"
    return Devices(tf.distribute.get_strategy(), kind, _fastest_dtype(kind, gpus) if dtype == "auto" else dtype)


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


def _check_environment() -> None:
    if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
        raise InputError("TF_USE_LEGACY_KERAS is set, which selects Keras 2, but bert-tf needs Keras 3. Unset it.")
    if keras.backend.backend() != "tensorflow":
        raise InputError(f"Keras runs on {keras.backend.backend()}, but this needs KERAS_BACKEND=tensorflow.")


@functools.cache
def _gather(strategy: tf.distribute.Strategy) -> Callable[[tf.Tensor], tf.Tensor]:
    return tf.function(lambda row: strategy.gather(strategy.run(tf.identity, (row,)), 0), autograph=False)


def _fastest_dtype(kind: str, gpus: list[tf.config.PhysicalDevice]) -> str:
    if kind != "GPU":
        return "bfloat16" if kind == "TPU" else "float32"
    # Tensor cores came with compute capability 7, and bfloat16 with 8.
    major = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))[0] for gpu in gpus)
    return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"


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
    advice = "On a TPU VM, install tensorflow-tpu and use --tpu=local. To run without a TPU, drop the TPU flags."
    if tpu == "local" and not tf.config.list_physical_devices("TPU"):
        raise InputError(f"A TPU was asked for, but this machine has none that TensorFlow can see. {advice}")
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
