"""Merges a PEFT LoRA adapter into its base model's weights as they are read. Other adapters are refused."""

import dataclasses
import math
import re
from collections.abc import Callable

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import config_fields, hub, schema, tensor_files
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.model_files import Locate, in_folder
from bert_tf.checkpoints.weight_names import Weights

NAMES = CONFIG, WEIGHTS, PICKLE = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
_FIX = "Merge it with peft's merge_and_unload(), and save the result in a new folder."

_SCHEMA = {
    **dict.fromkeys(("peft_type", "task_type", "base_model_name_or_path", "revision"), str),
    **dict.fromkeys(("use_rslora", "lora_bias"), bool),
    "r": int,
    "lora_alpha": float,
    "rank_pattern": dict[str, int],
    "alpha_pattern": dict[str, float],
    "auto_mapping": schema.object_with(base_model_class=str | None),
    "init_lora_weights": bool | str,
}
_HARMLESS = (
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),  # the tensors' names say these
    *("modules_to_save", "bias", "ensure_weight_tying"),
    *("peft_version", "inference_mode", "lora_dropout", "eva_config", "runtime_config"),
    *("fan_in_fan_out", "megatron_core", "qalora_group_size"),  # for layers and variants that are not here
)
# Each turns on a variant that is more than a sum of weights, or that changes the base model.
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "layer_replication", "target_parameters"),
    *("trainable_token_indices", "megatron_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config"),
    *("velora_config", "monteclora_config", "arrow_config", "kasa_config"),
)
_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")  # PiSSA and others change the base's weights
_HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "Model",
}
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")  # which peft saves of a head's biases
_FACTOR = re.compile(r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B)")


@dataclasses.dataclass(frozen=True)
class Adapter:
    name: str
    settings: Fields  # of adapter_config.json
    locate: Locate  # the adapter's files
    base_name: str
    base: Locate  # the base model's files

    def with_head(self, fields: Fields, family: Family) -> Fields:
        if head := _HEADS.get(self.settings.get("task_type", "")):
            architecture = family.class_prefix + head
        else:
            architecture = self.settings.get("auto_mapping", {}).get("base_model_class")
        if not architecture or fields.get("architectures") == [architecture]:
            return fields
        stale = () if self.locate("config.json") else ("id2label", "problem_type")
        return {name: value for name, value in fields.items() if name not in stale} | {"architectures": [architecture]}

    def merged(self, base: Weights, rename: Callable[[str], str]) -> Weights:
        """Returns `base` plus the adapter, copying only changed tensors. `rename` gives a tensor's name in `base`."""
        tensors, factors = dict(base), dict[str, Weights]()
        stored = tensor_files.read_all(self.name, self.locate, WEIGHTS, PICKLE)
        tensor_files.require_floats(self.name, stored)
        for key, value in stored.items():
            if _SPARE_COPY.search(key) and _SPARE_COPY.sub(".", key) in stored:
                continue
            key = key.removeprefix("base_model.model.")
            if factor := _FACTOR.fullmatch(key):
                factors.setdefault(factor[1], {})[factor[2]] = value.astype(np.float32)
            elif re.search(r"lora_|modules_to_save|original_module|token_adapter", key):
                raise InputError(f"The adapter {self.name} has the tensor {key}, which bert-tf cannot merge. {_FIX}")
            else:  # trained whole, as a head or a bias is
                tensors[rename(key.replace(".base_layer.", "."))] = value
        for layer, matrices in factors.items():
            for leaf, change in self._changes(layer, matrices).items():
                key = rename(f"{layer}.{leaf}")
                if key not in tensors or tensors[key].shape != change.shape:
                    raise InputError(
                        f"The adapter {self.name} changes {key}, of shape {list(change.shape)}, but {self.base_name} "
                        "has no such tensor. Use the base model that the adapter was trained on."
                    )
                tensor_files.require_floats(self.base_name, {key: tensors[key]})
                tensors[key] = tensors[key].astype(np.float32) + change
        log.info(f"Merged the LoRA adapter of {self.name} into {len(factors)} layers of {self.base_name}.")
        return tensors

    def _changes(self, layer: str, factors: Weights) -> Weights:
        rank, alpha = self._for_layer(layer, "r", "rank_pattern"), self._for_layer(layer, "lora_alpha", "alpha_pattern")
        is_table = "embedding_A" in factors
        down, up = (factors.get(f"embedding_{one}" if is_table else f"{one}.weight") for one in "AB")
        if down is None or up is None or not (rank > 0 and down.shape[:-1] == (rank,) == up.shape[1:]):
            raise InputError(
                f"The adapter {self.name} lacks two matrices of rank {rank} for {layer}, which its {CONFIG} asks for. "
                "Copy or download the adapter again."
            )
        scale = alpha / (math.sqrt(rank) if self.settings.get("use_rslora") else rank)
        changes = {"weight": scale * ((up @ down).T if is_table else up @ down)}
        return changes | ({"bias": scale * factors["B.bias"]} if "B.bias" in factors else {})

    def _for_layer(self, layer: str, setting: str, exceptions: str) -> float:
        """Returns a layer's rank or alpha. As in peft, the first matching pattern decides, and the default is 8."""
        for pattern, value in self.settings.get(exceptions, {}).items():
            try:
                if re.match(rf"(.*\.)?({pattern})$", layer):
                    return value
            except re.error as error:
                raise InputError(f"{self.name}: {pattern!r} in {exceptions} is no pattern. Fix {CONFIG}.") from error
        return self.settings.get(setting, 8)


def find(name: str, locate: Locate) -> Adapter | None:
    if not (path := locate(CONFIG)):
        return None
    settings = schema.read(path, _SCHEMA)
    unmerged = [key for key in _VARIANTS if settings.get(key)]
    unmerged += ["peft_type"] * (settings.get("peft_type") != "LORA")
    unmerged += ["task_type"] * (settings.get("task_type") not in (None, *_HEADS))
    unmerged += ["init_lora_weights"] * (settings.get("init_lora_weights", True) not in _PLAIN_INITIALIZATIONS)
    if unmerged:
        key = unmerged[0]
        raise InputError(f"{path} has {key} {settings.get(key)!r}, but bert-tf merges only plain LoRA. {_FIX}")
    config_fields.refuse_unknown(settings, (*_SCHEMA, *_HARMLESS, *_VARIANTS), path)
    return Adapter(name, settings, locate, *_base(name, locate, settings, path))


def _base(name: str, locate: Locate, settings: Fields, path: str) -> tuple[str, Locate]:
    """Finds the base model. As in transformers, weights beside the adapter count locally, but not on the hub."""
    is_local = files.exists(name)
    if is_local and locate("config.json") and tensor_files.has_weights(locate):
        return name, locate
    base = settings.get("base_model_name_or_path", "")
    found = None
    if is_local and base and files.exists(base):  # a download must not choose among the user's own files
        found = in_folder(base)
    elif hub.is_hub_name(base := base + (f"@{settings['revision']}" if settings.get("revision") else "")):
        found = hub.locator(base)
    if not found or not found("config.json") or (base != name and found(CONFIG)):
        raise InputError(
            f"{path} has base_model_name_or_path {base!r}, where there is no plain model to add the adapter to. "
            "Fix that field in a local copy, or put the base model's files beside the adapter's."
        )
    return base, found
