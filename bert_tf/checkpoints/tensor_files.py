"""Reads and writes safetensors files, and reads PyTorch's pickles."""

import importlib.metadata
import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from bert_tf import InputError, files
from bert_tf.checkpoints import schema
from bert_tf.checkpoints.model_files import Locate
from bert_tf.checkpoints.weight_names import Weights

WEIGHTS, PICKLE, INDEX = "model.safetensors", "pytorch_model.bin", ".index.json"
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)
}
# Before this release, a crafted file could run code even with `weights_only` (CVE-2026-24747).
_SAFE_TORCH = (2, 10)
# In a process of its own: PyTorch and TensorFlow each bring native libraries, which can clash.
_CONVERT = """
import sys, safetensors.torch, torch
stored = torch.load(sys.argv[1], map_location="cpu", weights_only=True)
safetensors.torch.save_file({name: value.contiguous().clone() for name, value in stored.items()}, sys.argv[2])
"""


def read(path: str) -> Weights:
    """Returns read-only views of the file, which take no memory until they are used."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some released weights use)

    try:
        with files.local_copy(path) as local, open(local, "rb") as stream:
            with safetensors.safe_open(local, "numpy") as checked:
                names = checked.keys()
            can_map = sys.platform != "win32"  # Windows cannot replace or remove a mapped file
            content = mmap.mmap(stream.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ) if can_map else stream.read()
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is damaged, cut short or a Git LFS pointer ({error}). Copy or download it again."
        ) from error
    first = 8 + int.from_bytes(content[:8], "little")  # the header's length comes first, and the tensors after it
    header = json.loads(content[8:first])

    def view(dtype: str, shape: list[int], data_offsets: list[int], **_: object) -> np.ndarray:
        if dtype not in _DTYPES:
            raise InputError(f"{path} has tensors of type {dtype}, which bert-tf cannot read. Use another model.")
        return np.ndarray(shape, _DTYPES[dtype], content, first + data_offsets[0])

    return {name: view(**header[name]) for name in names}


def evict(view: np.ndarray) -> None:
    """Frees the memory of the mapped file behind `view`. A later use reads the file again."""
    owner: object = view
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)


def write(path: str, tensors: Mapping[str, np.ndarray]) -> None:
    arrays = {name: np.ascontiguousarray(value) for name, value in tensors.items()}
    # Not save_file, which makes a file that only its owner can read, and hides a full disk from OSError.
    with files.writing(path) as stream:
        stream.write(safetensors.numpy.save(arrays, metadata={"format": "pt"}))


def require_floats(name: str, weights: Weights) -> None:
    """Refuses integer weights, which are quantized and mean nothing without their scales."""
    for key, value in weights.items():
        if value.dtype.kind in "biu":
            raise InputError(
                f"{name} has {key} in {value.dtype}, and bert-tf does not read quantized weights. "
                "Use the model that it was made from."
            )


def has_weights(locate: Locate) -> bool:
    return any(locate(whole) or locate(whole + INDEX) for whole in (WEIGHTS, PICKLE))


def read_all(name: str, locate: Locate, safe: str = WEIGHTS, pickle: str = PICKLE) -> Weights:
    """Reads a folder's weights, sharded or not, from the file `safe` or else from `pickle`."""
    if paths := _shards(name, locate, safe):
        return {key: value for path in paths for key, value in read(path).items()}
    if _torch_version() < _SAFE_TORCH:  # asked first, so that nothing is downloaded in vain
        least = ".".join(map(str, _SAFE_TORCH))
        raise InputError(
            f"{name} has no {safe}. If its weights are in {pickle}, which is a pickle, reading them safely needs "
            f"PyTorch {least} or later: pip install 'torch>={least}'. Otherwise copy the whole model again."
        )
    if paths := _shards(name, locate, pickle):
        return {key: value for path in paths for key, value in _read_pickle(path).items()}
    raise InputError(f"{name} has no {safe}, nor {pickle}. Copy or download the whole model again.")


def _shards(name: str, locate: Locate, whole: str) -> list[str]:
    if path := locate(whole):
        return [path]
    if not (index := locate(whole + INDEX)):
        return []
    paths = []
    for shard in sorted(set(schema.read(index, {"weight_map": dict[str, str]})["weight_map"].values())):
        if re.search(r"[/\\]", shard) or not (path := locate(shard)):
            raise InputError(f"{name} has no {shard}, which its index lists. Copy or download the whole model again.")
        paths.append(path)
    return paths


def _torch_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, re.findall(r"\d+", importlib.metadata.version("torch"))[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


def _read_pickle(path: str) -> Weights:
    with files.local_copy(path) as local, tempfile.TemporaryDirectory() as scratch:
        converted = os.path.join(scratch, WEIGHTS)
        # -P, since the working folder may be the model's, with a torch.py in it.
        done = subprocess.run([sys.executable, "-P", "-c", _CONVERT, local, converted], capture_output=True, text=True)
        if done.returncode:
            errors = re.findall(r"^[\w.]+(?:Error|Exception)\b", done.stderr, re.MULTILINE)
            raise InputError(
                f"PyTorch would not read {path} ({errors[-1] if errors else 'it was killed'}). The file is damaged, or "
                "holds more than tensors, which could run code. Copy or download it again, or use another model."
            )
        return read(converted)
