"""sentence-transformers' Dense and LayerNorm modules, which follow the pooling in an embedder or a cross-encoder.

A task lists them in its `dense_sizes` and `dense_activations`, and their weights are "dense.0.kernel" and so on.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.model_files import Locate, optional_json
from bert_tf.checkpoints.weight_names import Weights

KINDS = ("Dense", "LayerNorm")
LAYER_NORM = "layer_norm"  # in `dense_activations`, it marks a layer that is a LayerNorm module and has no kernel
ACTIVATIONS = {
    "identity": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
}
_SCHEMA = {"out_features": int, "dimension": int, "activation_function": str}
_MAX_SIZE = 1 << 16

Module = tuple[str, Locate]  # its class name, and a function that finds its files


class Stored(NamedTuple):
    """A module as its folder holds it."""

    kind: str
    config: dict[str, Any]
    tensors: Weights | None = None

    def write(self, folder: str) -> None:
        if self.config:
            files.write_json(files.join(folder, "config.json"), self.config)
        if self.tensors:
            tensor_files.write(files.join(folder, tensor_files.WEIGHTS), self.tensors)


def check(sizes: Sequence[int], activations: Sequence[str]) -> None:
    are_known = set(activations) <= {*ACTIVATIONS, LAYER_NORM}
    if len(sizes) != len(activations) or not are_known or not all(0 < size <= _MAX_SIZE for size in sizes):
        raise InputError("The model's Dense modules are damaged. Copy or download it again.")


def activation_of(config: Mapping[str, Any]) -> str:
    return str(config.get("activation_function", "Tanh")).rpartition(".")[2].lower()


def read_settings(modules: Sequence[Module]) -> dict[str, Any]:
    configs = [(kind, optional_json(locate, "config.json", _SCHEMA)) for kind, locate in modules if kind in KINDS]
    return {
        "dense_sizes": [config["out_features" if kind == "Dense" else "dimension"] for kind, config in configs],
        "dense_activations": [activation_of(config) if kind == "Dense" else LAYER_NORM for kind, config in configs],
    }


def read_weights(name: str, modules: Sequence[Module], last_prefix: str = "") -> Weights:
    """`last_prefix` gives the last layer another name. A tensor that is missing is reported when the model loads."""
    layers = [(kind, locate) for kind, locate in modules if kind in KINDS]
    weights: Weights = {}
    for number, (kind, locate) in enumerate(layers):
        theirs = tensor_files.read_all(f"A {kind} module of {name}", locate)
        ours = {"gamma": theirs.get("norm.weight"), "beta": theirs.get("norm.bias")}
        if (kernel := theirs.get("linear.weight")) is not None:
            ours = {"kernel": kernel.T, "bias": theirs.get("linear.bias", np.zeros(len(kernel), np.float32))}
        prefix = last_prefix if last_prefix and number == len(layers) - 1 else f"dense.{number}."
        weights |= {prefix + part: value for part, value in ours.items() if value is not None}
    return weights


def to_store(activations: Sequence[str], weights: Weights) -> list[Stored]:
    modules = []
    for number, activation in enumerate(activations):
        if activation == LAYER_NORM:
            gamma, beta = weights[f"dense.{number}.gamma"], weights[f"dense.{number}.beta"]
            modules.append(Stored("LayerNorm", {"dimension": len(gamma)}, {"norm.weight": gamma, "norm.bias": beta}))
        else:
            modules.append(dense(weights[f"dense.{number}.kernel"], weights[f"dense.{number}.bias"], activation))
    return modules


def dense(kernel: np.ndarray, bias: np.ndarray, activation: str = "identity", **more: str) -> Stored:
    config = {"in_features": len(kernel), "out_features": len(bias), "bias": True}
    tensors = {"linear.weight": kernel.T, "linear.bias": bias}
    return Stored("Dense", config | {"activation_function": ACTIVATIONS[activation]} | more, tensors)
