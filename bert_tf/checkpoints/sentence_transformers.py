"""Reads and writes the files that sentence-transformers adds to a model folder: its modules, and its prompts.

The `_FIELDS` tables follow sentence-transformers 6. Any other field, and any value that we cannot run, is noted under
`unsupported` and refused only later, since the encoder can still be fine-tuned.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints import dense_modules, schema, tokenizer_files
from bert_tf.checkpoints.dense_modules import Module, Stored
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
ACTIVATIONS = {name: dense_modules.ACTIVATIONS[name] for name in ("identity", "sigmoid", "tanh")}  # of a score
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
    "LayerNorm": {"dimension": _ANY},
    "Normalize": _NORMALIZE_FIELDS,
}
_SCORE = {"module_output_name": "scores"}  # of a cross-encoder's last module
_SCORE_FIELDS = _DENSE_FIELDS | _SCORE | {"out_features": 1}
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
    **_SCORE,
}
_Options = Mapping[str, Any]
_METADATA = ("__version__", "requirements", "keep_in_fp32_modules")
_MODEL_FIELDS = dict.fromkeys((*_MODEL_SCHEMA, "similarity_fn_name", *_METADATA), _ANY)


def encoder_files(locate: Locate) -> Locate:
    """Finds the encoder's files, which early releases kept in a subfolder."""
    modules = _modules(locate)
    return modules[0][1] if modules else locate


def read_settings(locate: Locate, config: BertConfig) -> dict[str, Any]:
    """Returns the settings of an embedding model or a cross-encoder, if sentence-transformers wrote it."""
    if not (modules := _modules(locate)):
        return {}
    encoder, kinds = modules[0][1], [kind for kind, _ in modules]
    options = optional_json(encoder, next(filter(encoder, (OPTIONS, *_EARLY_OPTIONS)), OPTIONS), _OPTIONS_SCHEMA)
    length = _length(encoder, config, options.get("max_seq_length"))
    settings: dict[str, Any] = {"max_seq_length": length, "lower_case": bool(options.get("do_lower_case"))}
    model_options = optional_json(locate, _MODEL_OPTIONS, _MODEL_SCHEMA | {"truncate_dim": int})
    prompts = {name: prompt or "" for name, prompt in model_options.get("prompts", {}).items()}
    settings |= {"prompt_names": list(prompts), "prompts": list(prompts.values())}
    settings["prompt"] = prompts.get(model_options.get("default_prompt_name"), "")
    if model_options.get("model_type") == "CrossEncoder":
        return {"max_seq_length": length} | _cross_encoder(modules, options, model_options, settings["prompt"])

    faults = [*_module_faults(modules), *_unsupported(_ENCODER_FIELDS, options)]
    faults += _unsupported(_MODEL_FIELDS | {"model_type": "SentenceTransformer", "truncate_dim": _ANY}, model_options)
    if (dimensions := model_options.get("truncate_dim")) is not None and dimensions < 1:
        faults.append(f"truncate_dim {dimensions}")
    if (similarity := model_options.get("similarity_fn_name") or "cosine") in _SIMILARITIES:
        settings["similarity"] = similarity
    else:
        faults.append(f"similarity_fn_name {similarity!r}")
    for name in filter(options.get, _LENGTHS):
        if 2 < options[name] <= length:
            settings[name] = options[name]
        else:
            faults.append(f"{name} {options[name]} with max_seq_length {length}")
    pooling = _pooling(modules)
    settings["pooling"] = "+".join(_modes(pooling)) if set(_modes(pooling)) <= _POOLING_FLAGS.keys() else "mean"
    settings["pools_prompt"] = bool(pooling.get("include_prompt", True))
    if settings["prompt"] and not settings["pools_prompt"]:
        faults.append("a prompt that is left out of the pooling")
    if not faults:
        settings |= dense_modules.read_settings(modules)
        settings["normalize"] = "Normalize" in kinds
        if dimensions and dimensions < _uncut_size(settings, config):  # it cuts last, and does not normalize again
            settings |= {"dimensions": dimensions, "normalize": False, "normalize_uncut": settings["normalize"]}
    return {"normalize": False} | settings | {"unsupported": " and ".join(faults)}


def _cross_encoder(modules: list[Module], options: _Options, model_options: _Options, prompt: str) -> dict[str, Any]:
    """Its head is transformers' classifier, or else further modules, of which the last gives the score."""
    has_modules = [kind for kind, _ in modules] != ["Transformer"]
    fields = _ENCODER_FIELDS | {"do_lower_case": False} if has_modules else _CROSS_ENCODER_FIELDS
    faults = [*_unsupported(fields, options), *_unsupported(_MODEL_FIELDS | {"model_type": _ANY}, model_options)]
    if prompt:
        faults.append(f"the default prompt {prompt!r} before a cross-encoder's query")
    if has_modules:
        faults += _module_faults(modules, gives_score=True)
    if faults:  # a "pooling" setting keeps it from loading as a classifier
        return {"pooling": "mean", "unsupported": " and ".join(faults)}
    if not has_modules:
        return {}
    head = {"architecture": "ForSequenceClassification", "head_pooling": "+".join(_modes(_pooling(modules)))}
    return head | dense_modules.read_settings(modules[:-1]) | {"pairs": True, "activation": "sigmoid"}


def _uncut_size(settings: Mapping[str, Any], config: BertConfig) -> int:
    return [config.hidden_size * len(settings["pooling"].split("+")), *settings["dense_sizes"]][-1]


def read_length(locate: Locate, config: BertConfig, architecture: str | None) -> dict[str, int]:
    """Returns the length at which the tokenizer truncates, for a classifier, a cross-encoder or a bare encoder."""
    is_cut = (architecture or "").endswith(("ForSequenceClassification", "Model"))
    length = _length(locate, config) if is_cut else config.max_position_embeddings
    return {"max_seq_length": length} if length < config.max_position_embeddings else {}


def _length(locate: Locate, config: BertConfig, stated: float | None = None) -> int:
    options = optional_json(locate, tokenizer_files.OPTIONS, {"model_max_length": float, "max_len": float})
    most = config.max_position_embeddings
    return int(min(stated or options.get("model_max_length") or options.get("max_len") or most, most))


def read_head(name: str, locate: Locate, gives_score: bool = False) -> Weights:
    """Returns the weights of the modules after the pooling. A cross-encoder's last one is our classifier."""
    return dense_modules.read_weights(name, _modules(locate), "classifier." if gives_score else "")


def read_activation(locate: Locate, fields: dict[str, Any]) -> str:
    """Returns a cross-encoder's activation, or "". Each release stored it in a different place."""
    path = (
        optional_json(locate, _MODEL_OPTIONS, _MODEL_SCHEMA).get("activation_fn")
        or fields.get("sentence_transformers", {}).get("activation_fn")
        or fields.get("sbert_ce_default_activation_function", "")
    )
    return str(path).rpartition(".")[2].lower()


def _modules(locate: Locate) -> list[Module]:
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


def _pooling(modules: list[Module]) -> dict[str, Any]:
    return next((optional_json(locate, "config.json") for kind, locate in modules if kind == "Pooling"), {})


def _modes(pooling: dict[str, Any]) -> list[str]:
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    return [str(mode) for mode in modes or ["mean"]] if isinstance(modes, list) else [str(modes)]


def _module_faults(modules: list[Module], gives_score: bool = False) -> Iterator[str]:
    kinds, ending = [kind for kind, _ in modules], " Dense" if gives_score else "( Normalize)?"
    if others := [kind for kind in dict.fromkeys(kinds) if kind not in ("Transformer", *_MODULE_FIELDS)]:
        yield from (f"a {kind} module" for kind in others)
    elif not re.fullmatch(f"Transformer Pooling( Dense| LayerNorm)*{ending}", " ".join(kinds)):
        yield f"the modules {', '.join(kinds)}"
    yield from (f"the pooling mode {mode!r}" for mode in _modes(_pooling(modules)) if mode not in _POOLING_FLAGS)
    for number, (kind, locate) in enumerate(modules, 1):
        config = optional_json(locate, "config.json") if kind in _MODULE_FIELDS else {}
        if kind in ("Pooling", *dense_modules.KINDS) and not locate("config.json"):
            yield f"a {kind} module whose config.json is missing"
        is_score = gives_score and kind == "Dense" and number == len(modules)
        fields = _SCORE_FIELDS if is_score else _MODULE_FIELDS.get(kind, {})
        yield from (f"a {kind} module with {fault}" for fault in _unsupported(fields, config))
        activations = ("identity",) if is_score else dense_modules.ACTIVATIONS
        if kind == "Dense" and dense_modules.activation_of(config) not in activations:
            yield f"a Dense module with {config.get('activation_function', 'Tanh')}"


def _unsupported(fields: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[str]:
    """Describes each option that `fields` does not allow. Options that are off or empty are ignored."""
    return (f"{key} {value!r}" for key, value in options.items() if value and fields.get(key) not in (_ANY, value))


def write(folder: str, settings: Mapping[str, Any], config: BertConfig, weights: Weights) -> None:
    """Writes the files with which sentence-transformers gives our vectors or scores. Without them it pools by mean."""
    if settings.get("head_pooling"):
        _write_cross_encoder(folder, settings, config, weights)
    elif "pooling" in settings and not settings["unsupported"]:
        _write_embedder(folder, settings, config, weights)


def _write_embedder(folder: str, settings: Mapping[str, Any], config: BertConfig, weights: Weights) -> None:
    recipe = [settings[name] for name in ("pooling", "normalize", "lower_case", "max_seq_length")]
    lengths = {name: min(settings[name], settings["max_seq_length"]) for name in _LENGTHS if settings.get(name)}
    similarity, dimensions = settings.get("similarity", "cosine"), settings.get("dimensions")
    has_model_options = any(settings["prompts"]) or similarity != "cosine" or lengths or dimensions
    has_extras = settings["dense_sizes"] or has_model_options
    if recipe == ["mean", False, False, config.max_position_embeddings] and not has_extras:
        return
    modules = [_pooling_to_store(settings["pooling"], config, settings["pools_prompt"])]
    modules += dense_modules.to_store(settings["dense_activations"], weights)
    if dimensions and settings["normalize"]:  # truncate_dim alone would cut after the normalization
        first_numbers = np.eye(_uncut_size(settings, config), dimensions, dtype=np.float32)
        modules.append(dense_modules.dense(first_numbers, np.zeros(dimensions, np.float32)))
    if settings["normalize"] or settings.get("normalize_uncut"):
        modules.append(Stored("Normalize", {}))
    if has_model_options:
        prompts = dict(zip(settings["prompt_names"], settings["prompts"], strict=True))
        default = next((name for name, prompt in prompts.items() if prompt and prompt == settings["prompt"]), None)
        content = {"prompts": prompts, "default_prompt_name": default, "similarity_fn_name": similarity}
        content |= {"truncate_dim": dimensions} if dimensions else {}
        files.write_json(files.join(folder, _MODEL_OPTIONS), content)
    options = {"max_seq_length": settings["max_seq_length"], "do_lower_case": settings["lower_case"]}
    _write_modules(folder, options | lengths, modules)


def _write_cross_encoder(folder: str, settings: Mapping[str, Any], config: BertConfig, weights: Weights) -> None:
    modules = [
        _pooling_to_store(settings["head_pooling"], config),
        *dense_modules.to_store(settings["dense_activations"], weights),
        dense_modules.dense(weights["classifier.kernel"], weights["classifier.bias"], **_SCORE),
    ]
    content = {"model_type": "CrossEncoder", "activation_fn": ACTIVATIONS[settings["activation"] or "identity"]}
    files.write_json(files.join(folder, _MODEL_OPTIONS), content)
    options = {"max_seq_length": settings["max_seq_length"], "transformer_task": "feature-extraction"}
    _write_modules(folder, options, modules)


def _pooling_to_store(pooling: str, config: BertConfig, pools_prompt: bool = True) -> Stored:
    modes = pooling.split("+")
    flags = {flag: mode in modes for mode, flag in _POOLING_FLAGS.items()}  # which all releases read, but have no order
    fields: dict[str, Any] = flags if _modes(flags) == modes else {"pooling_mode": modes}
    fields |= {} if pools_prompt else {"include_prompt": False}
    return Stored("Pooling", {"word_embedding_dimension": config.hidden_size, **fields})


def _write_modules(folder: str, encoder_options: dict[str, Any], modules: list[Stored]) -> None:
    listed = []
    for number, module in enumerate([Stored("Transformer", {}), *modules]):
        path, class_path = f"{number}_{module.kind}" if number else "", f"sentence_transformers.models.{module.kind}"
        module.write(files.join(folder, path))
        listed.append({"idx": number, "name": str(number), "path": path, "type": class_path})
    files.write_json(files.join(folder, OPTIONS), encoder_options)
    files.write_json(files.join(folder, MODULES), listed)
