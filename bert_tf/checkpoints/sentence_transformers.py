"""Reads and writes the files that sentence-transformers adds to a model folder: pooling, Dense modules and prompts.

The `_FIELDS` tables follow sentence-transformers 6. Any other field, and any value that we cannot run, is noted under
`unsupported` and refused only later, since the encoder can still be fine-tuned.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints import schema, tensor_files, tokenizer_files
from bert_tf.checkpoints.model_files import Locate, optional_json
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.config import BertConfig

NAMES = MODULES, OPTIONS, POOLING = "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
_MODEL_OPTIONS = "config_sentence_transformers.json"
_EARLY_FAMILIES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_EARLY_OPTIONS = [f"sentence_{family}_config.json" for family in _EARLY_FAMILIES]
_MODEL_SCHEMA = {"prompts": dict[str, str | None], "default_prompt_name": str, "activation_fn": str}
_MODULE: Any = schema.object_with(type=str, path=str)
_LENGTHS = ("query_length", "document_length")
_OPTIONS_SCHEMA = {"max_seq_length": float, **dict.fromkeys(_LENGTHS, int)}
_SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_ANY = object()  # a table gives a field's one supported value, or this if all are supported
ACTIVATIONS = {  # for a cross-encoder's score
    "identity": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
}
_DENSE_SCHEMA = {"out_features": int, "activation_function": str}
_DENSE_ACTIVATIONS = ACTIVATIONS | {
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
}
_NORMALIZE_FIELDS = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_DENSE_FIELDS = _NORMALIZE_FIELDS | dict.fromkeys(("in_features", "out_features", "bias", "activation_function"), _ANY)
_POOLING_FLAGS = {  # in the order in which several are concatenated
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_POOLING_OPTIONS = ("word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt")
_MODULE_FIELDS: dict[str, Mapping[str, Any]] = {
    "Pooling": dict.fromkeys((*_POOLING_OPTIONS, *_POOLING_FLAGS.values()), _ANY),
    "Dense": _DENSE_FIELDS,
    "Normalize": _NORMALIZE_FIELDS,
}
_ENCODER_FIELDS = {
    **dict.fromkeys(("max_seq_length", "do_lower_case", "unpad_inputs", "backend", *_LENGTHS), _ANY),
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_CROSS_ENCODER_FIELDS = _ENCODER_FIELDS | {
    "do_lower_case": False,
    "transformer_task": "sequence-classification",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
    "module_output_name": "scores",
}
_METADATA = ("__version__", "requirements", "keep_in_fp32_modules")
_MODEL_FIELDS = dict.fromkeys((*_MODEL_SCHEMA, "similarity_fn_name", *_METADATA), _ANY)


def encoder_files(locate: Locate) -> Locate:
    """Finds the encoder's files, which early releases kept in a subfolder."""
    modules = _modules(locate)
    return modules[0][1] if modules else locate


def read_settings(locate: Locate, config: BertConfig) -> dict[str, Any]:
    """Returns the embedding task's settings, if sentence-transformers wrote the model."""
    if not (modules := _modules(locate)):
        return {}
    encoder, kinds = modules[0][1], [kind for kind, _ in modules]
    options = optional_json(encoder, next(filter(encoder, (OPTIONS, *_EARLY_OPTIONS)), OPTIONS), _OPTIONS_SCHEMA)
    length = _length(encoder, config, options.get("max_seq_length"))
    settings: dict[str, Any] = {"max_seq_length": length, "lower_case": bool(options.get("do_lower_case"))}
    model_options = optional_json(locate, _MODEL_OPTIONS, _MODEL_SCHEMA)
    prompts = {name: prompt or "" for name, prompt in model_options.get("prompts", {}).items()}
    settings |= {"prompt_names": list(prompts), "prompts": list(prompts.values())}
    settings["prompt"] = prompts.get(model_options.get("default_prompt_name"), "")
    if kinds == ["Transformer"] and model_options.get("model_type") == "CrossEncoder":
        faults = list(_unsupported(_CROSS_ENCODER_FIELDS, options))
        faults += _unsupported(_MODEL_FIELDS | {"model_type": _ANY}, model_options)
        if prompt := settings["prompt"]:
            faults.append(f"the default prompt {prompt!r} before a cross-encoder's query")
        # A "pooling" setting keeps an unsupported cross-encoder from loading as a classifier.
        return {"max_seq_length": length} | ({"pooling": "mean", "unsupported": " and ".join(faults)} if faults else {})

    faults = [*_module_faults(modules), *_unsupported(_ENCODER_FIELDS, options)]
    faults += _unsupported(_MODEL_FIELDS | {"model_type": "SentenceTransformer"}, model_options)
    if (similarity := model_options.get("similarity_fn_name") or "cosine") in _SIMILARITIES:
        settings["similarity"] = similarity
    else:
        faults.append(f"similarity_fn_name {similarity!r}")
    for name in filter(options.get, _LENGTHS):
        if 2 < options[name] <= length:
            settings[name] = options[name]
        else:
            faults.append(f"{name} {options[name]} with max_seq_length {length}")
    settings["pooling"] = "mean"
    if "Pooling" in kinds:
        pooling = optional_json(modules[kinds.index("Pooling")][1], "config.json")
        unknown = [f"the pooling mode {mode!r}" for mode in _modes(pooling) if mode not in _POOLING_FLAGS]
        settings["pooling"] = "mean" if unknown else "+".join(_modes(pooling))
        settings["pools_prompt"] = bool(pooling.get("include_prompt", True))
        faults += unknown
        if settings["prompt"] and not settings["pools_prompt"]:
            faults.append("a prompt that is left out of the pooling")
    if not faults:
        layers = [optional_json(folder, "config.json", _DENSE_SCHEMA) for kind, folder in modules if kind == "Dense"]
        settings["dense_sizes"] = [layer["out_features"] for layer in layers]
        settings["dense_activations"] = list(map(_dense_activation, layers))
    return settings | {"normalize": "Normalize" in kinds and not faults, "unsupported": " and ".join(faults)}


def read_length(locate: Locate, config: BertConfig, architecture: str | None) -> dict[str, int]:
    """Returns the length at which the tokenizer truncates, for a classifier, a cross-encoder or a bare encoder."""
    is_cut = (architecture or "").endswith(("ForSequenceClassification", "Model"))
    length = _length(locate, config) if is_cut else config.max_position_embeddings
    return {"max_seq_length": length} if length < config.max_position_embeddings else {}


def _length(locate: Locate, config: BertConfig, stated: float | None = None) -> int:
    options = optional_json(locate, tokenizer_files.OPTIONS, {"model_max_length": float, "max_len": float})
    most = config.max_position_embeddings
    return int(min(stated or options.get("model_max_length") or options.get("max_len") or most, most))


def read_dense(name: str, locate: Locate) -> Weights:
    weights: Weights = {}
    for number, folder in enumerate(found for kind, found in _modules(locate) if kind == "Dense"):
        tensors = tensor_files.read_all(f"A Dense module of {name}", folder)
        if (kernel := tensors.get("linear.weight")) is not None:
            bias = tensors.get("linear.bias", np.zeros(len(kernel), np.float32))
            weights |= {f"dense.{number}.kernel": kernel.T, f"dense.{number}.bias": bias}
    return weights


def _dense_activation(layer: dict[str, Any]) -> str:
    return str(layer.get("activation_function", "Tanh")).rpartition(".")[2].lower()


def read_activation(locate: Locate, fields: dict[str, Any]) -> str:
    """Returns a cross-encoder's activation, or "". Each release stored it in a different place."""
    path = (
        optional_json(locate, _MODEL_OPTIONS, _MODEL_SCHEMA).get("activation_fn")
        or fields.get("sentence_transformers", {}).get("activation_fn")
        or fields.get("sbert_ce_default_activation_function", "")
    )
    return str(path).rpartition(".")[2].lower()


def _modules(locate: Locate) -> list[tuple[str, Locate]]:
    """Returns each module's class name, and a function that finds its files."""
    if not (path := locate(MODULES)):
        return []
    try:
        listed = msgspec.json.decode(files.read_text(path), type=list[_MODULE])
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a list of modules, each with a type and a path. Fix or remove it.") from error
    return [(re.sub(r"^sentence_transformers\.(\w+\.)*", "", m.type), _under(m.path, locate, path)) for m in listed]


def _under(folder: str, locate: Locate, listing: str) -> Locate:
    if re.search(r"^/|[\\:\0]|(^|/)\.\.(/|$)", folder):
        raise InputError(f"{listing} has the module path {folder!r}, which leads outside the model's folder. Fix it.")
    return lambda name: locate("/".join(part for part in (*folder.split("/"), name) if part not in ("", ".")))


def _modes(pooling: dict[str, Any]) -> list[str]:
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    return [str(mode) for mode in modes or ["mean"]] if isinstance(modes, list) else [str(modes)]


def _module_faults(modules: list[tuple[str, Locate]]) -> Iterator[str]:
    kinds = [kind for kind, _ in modules]
    if others := [kind for kind in dict.fromkeys(kinds) if kind not in ("Transformer", *_MODULE_FIELDS)]:
        yield from (f"a {kind} module" for kind in others)
    elif not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", " ".join(kinds)):
        yield f"the modules {', '.join(kinds)}"
    for kind, locate in modules:
        config = optional_json(locate, "config.json") if kind in _MODULE_FIELDS else {}
        if kind in ("Pooling", "Dense") and not locate("config.json"):
            yield f"a {kind} module whose config.json is missing"
        yield from (f"a {kind} module with {fault}" for fault in _unsupported(_MODULE_FIELDS.get(kind, {}), config))
        if kind == "Dense" and _dense_activation(config) not in _DENSE_ACTIVATIONS:
            yield f"a Dense module with {config['activation_function']}"


def _unsupported(fields: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[str]:
    """Describes each option that `fields` does not allow. Options that are off or empty are ignored."""
    return (f"{key} {value!r}" for key, value in options.items() if value and fields.get(key) not in (_ANY, value))


def write(folder: str, settings: Mapping[str, Any], config: BertConfig, weights: Weights) -> None:
    """Writes the files with which sentence-transformers gives our vectors. Without them it uses mean pooling."""
    if "pooling" not in settings or settings["unsupported"]:
        return
    recipe = [settings[name] for name in ("pooling", "normalize", "lower_case", "max_seq_length")]
    lengths = {name: min(settings[name], settings["max_seq_length"]) for name in _LENGTHS if settings.get(name)}
    similarity = settings.get("similarity", "cosine")
    has_model_options = any(settings["prompts"]) or similarity != "cosine" or lengths
    has_extras = settings["dense_sizes"] or has_model_options
    if recipe == ["mean", False, False, config.max_position_embeddings] and not has_extras:
        return
    kinds = ["Transformer", "Pooling"] + ["Dense"] * len(settings["dense_sizes"])
    kinds += ["Normalize"] * settings["normalize"]
    modules = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    for number, activation in enumerate(settings["dense_activations"]):
        _write_dense(files.join(folder, f"{2 + number}_Dense"), f"dense.{number}.", weights, activation)
    if has_model_options:
        prompts = dict(zip(settings["prompt_names"], settings["prompts"], strict=True))
        default = next((name for name, prompt in prompts.items() if prompt and prompt == settings["prompt"]), None)
        content = {"prompts": prompts, "default_prompt_name": default, "similarity_fn_name": similarity}
        files.write_json(files.join(folder, _MODEL_OPTIONS), content)
    modes = settings["pooling"].split("+")
    flags = {flag: mode in modes for mode, flag in _POOLING_FLAGS.items()}  # which all releases read, but have no order
    pooling = flags if _modes(flags) == modes else {"pooling_mode": modes}
    pooling = {**pooling, **({} if settings["pools_prompt"] else {"include_prompt": False})}
    options = {"max_seq_length": settings["max_seq_length"], "do_lower_case": settings["lower_case"]}
    files.write_json(files.join(folder, POOLING), {"word_embedding_dimension": config.hidden_size, **pooling})
    files.write_json(files.join(folder, OPTIONS), options | lengths)
    files.write_json(files.join(folder, MODULES), modules)


def _write_dense(folder: str, prefix: str, weights: Weights, activation: str) -> None:
    kernel, bias = weights[prefix + "kernel"], weights[prefix + "bias"]
    shape = {"in_features": len(kernel), "out_features": len(bias), "bias": True}
    files.write_json(files.join(folder, "config.json"), shape | {"activation_function": _DENSE_ACTIVATIONS[activation]})
    tensor_files.write(files.join(folder, tensor_files.WEIGHTS), {"linear.weight": kernel.T, "linear.bias": bias})
