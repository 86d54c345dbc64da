"""What sentence-transformers adds to a model folder: how the encoder's states become a vector for the text.

What we cannot run is noted under `unsupported` and refused later, since the encoder is still good for fine-tuning.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from bert_tf import InputError, files
from bert_tf.checkpoints import tokenizer_files
from bert_tf.checkpoints.model_files import Locate, optional_json
from bert_tf.modeling.config import BertConfig

NAMES = MODULES, OPTIONS, POOLING = "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
_MODEL_OPTIONS = "config_sentence_transformers.json"
_MODEL_FORM = {"prompts": dict, "default_prompt_name": str, "activation_fn": str}
ACTIVATIONS = {  # that a cross-encoder may put on its score, by our name
    "identity": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
}
_POOLING_FLAGS = {  # in the order in which several are concatenated
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_PLAIN_OPTIONS = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    **dict.fromkeys(("processing_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs")),
}


def encoder_files(locate: Locate) -> Locate:
    """Early releases kept the encoder in a folder of its own."""
    modules = _modules(locate)
    return modules[0][1] if modules else locate


def read_settings(locate: Locate, config: BertConfig) -> dict[str, Any]:
    """Named as the embedding task's fields. A model has none if sentence-transformers did not write it."""
    if not (modules := _modules(locate)):
        return {}
    encoder, kinds = modules[0][1], [kind for kind, _ in modules]
    options = optional_json(encoder, OPTIONS)
    length = options.get("max_seq_length") or optional_json(encoder, tokenizer_files.OPTIONS).get("model_max_length")
    if not isinstance(length, int | float | None):
        raise InputError(f"{encoder(OPTIONS) or encoder(tokenizer_files.OPTIONS)}: {length!r} is no length. Mend it.")
    settings: dict[str, Any] = {
        "max_seq_length": int(min(length or config.max_position_embeddings, config.max_position_embeddings)),
        "lower_case": bool(options.get("do_lower_case")),
    }
    faults = [*_module_faults(modules), *_option_faults(options, optional_json(locate, _MODEL_OPTIONS, _MODEL_FORM))]
    if "Pooling" in kinds:
        modes = _modes(optional_json(modules[kinds.index("Pooling")][1], "config.json"))
        unknown = [f"the pooling mode {mode!r}" for mode in modes if mode not in _POOLING_FLAGS]
        settings["pooling"] = "mean" if unknown else "+".join(modes)
        faults += unknown
    return settings | {"normalize": "Normalize" in kinds and not faults, "unsupported": " and ".join(faults)}


def read_activation(locate: Locate, fields: dict[str, Any]) -> str:
    """A cross-encoder's, by the name of its class; empty if it names none. Each release kept it in another place."""
    path = (
        optional_json(locate, _MODEL_OPTIONS, _MODEL_FORM).get("activation_fn")
        or fields.get("sentence_transformers", {}).get("activation_fn")
        or fields.get("sbert_ce_default_activation_function", "")
    )
    return str(path).rpartition(".")[2].lower()


def _modules(locate: Locate) -> list[tuple[str, Locate]]:
    """Each module's class, and its files."""
    if not (path := locate(MODULES)):
        return []
    try:
        listed = [(module["type"], module["path"]) for module in json.loads(files.read_text(path))]
        return [
            (re.sub(r"^sentence_transformers\.(\w+\.)*", "", kind), _under(folder, locate, path))
            for kind, folder in listed
        ]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a list of modules, each with a type and a path. Mend or remove it.") from error


def _under(folder: str, locate: Locate, listing: str) -> Locate:
    if re.search(r"^/|[\\:\0]|(^|/)\.\.(/|$)", folder):
        raise InputError(f"{listing} has the module path {folder!r}, which leads outside the model's folder. Mend it.")
    return lambda name: locate("/".join(part for part in (*folder.split("/"), name) if part not in ("", ".")))


def _modes(pooling: dict[str, Any]) -> list[str]:
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    return [str(mode) for mode in modes or ["mean"]] if isinstance(modes, list) else [str(modes)]


def _module_faults(modules: list[tuple[str, Locate]]) -> Iterator[str]:
    plain, kinds = ["Transformer", "Pooling", "Normalize"], [kind for kind, _ in modules]
    if others := [kind for kind in dict.fromkeys(kinds) if kind not in plain]:
        yield from (f"a {kind} module" for kind in others)
    elif kinds not in (plain, plain[:2]):
        yield f"the modules {', '.join(kinds)}"
    for kind, locate in modules:
        if kind == "Pooling" and not locate("config.json"):
            yield "a Pooling module whose config.json is missing"
        if kind == "Normalize" and optional_json(locate, "config.json").get("module_input_name") == "token_embeddings":
            yield "a Normalize module for tokens"


def _option_faults(options: dict[str, Any], model_options: dict[str, Any]) -> Iterator[str]:
    yield from (
        f"{key} {options[key]!r}" for key, plain in _PLAIN_OPTIONS.items() if (options.get(key) or plain) != plain
    )
    if prompt := (model_options.get("prompts") or {}).get(model_options.get("default_prompt_name")):
        yield f"the default prompt {prompt!r}"
    if size := model_options.get("truncate_dim"):
        yield f"truncate_dim {size}"


def write(folder: str, settings: Mapping[str, Any], config: BertConfig) -> None:
    """So that sentence-transformers too gets a saved model's vectors. With no such files, it takes a plain mean."""
    if "pooling" not in settings or settings["unsupported"]:
        return
    recipe = [settings[name] for name in ("pooling", "normalize", "lower_case", "max_seq_length")]
    if recipe == ["mean", False, False, config.max_position_embeddings]:
        return
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    if settings["normalize"]:
        paths["Normalize"] = "2_Normalize"
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(paths.items())
    ]
    modes = settings["pooling"].split("+")
    flags = {flag: mode in modes for mode, flag in _POOLING_FLAGS.items()}  # which all releases read, but have no order
    pooling = flags if _modes(flags) == modes else {"pooling_mode": modes}
    options = {"max_seq_length": settings["max_seq_length"], "do_lower_case": settings["lower_case"]}
    files.write_json(files.join(folder, POOLING), {"word_embedding_dimension": config.hidden_size, **pooling})
    files.write_json(files.join(folder, OPTIONS), options)
    files.write_json(files.join(folder, MODULES), modules)
