"""The model folder, which is Hugging Face's format plus bert_tf.json. docs/reference/formats.md describes it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, __version__, files, log
from bert_tf.checkpoints import (
    config_fields,
    lora,
    model_card,
    pooling_block,
    schema,
    sentence_transformers,
    tensor_files,
    tokenizer_files,
)
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families import registry
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.model_card import Usage
from bert_tf.checkpoints.model_files import Locate, in_folder, optional_json
from bert_tf.checkpoints.standard_heads import NO_HEAD, StandardHead
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.vocabulary import fits_summary, summary

FORMAT_VERSION = 1
CONFIG, WEIGHTS, SETTINGS = "config.json", tensor_files.WEIGHTS, "bert_tf.json"
EXTRA_HEADS = "heads.safetensors"  # heads that transformers has no class for, under our names
KNOWLEDGE = "knowledge.tsv"  # K-BERT's triples
NAMES = (CONFIG, WEIGHTS, SETTINGS, EXTRA_HEADS, KNOWLEDGE, *tokenizer_files.NAMES, *sentence_transformers.NAMES)
_ON_DEMAND = (KNOWLEDGE, tokenizer_files.PIECES, tokenizer_files.MERGES)  # read only if the model calls for them
_ALWAYS_READ = [name for name in (*NAMES, lora.CONFIG) if name not in _ON_DEMAND]

_CONFIG_SCHEMA = {
    **dict.fromkeys(("hidden_act", "tokenizer_class", "problem_type"), str),
    **dict.fromkeys(("pad_token_id", "max_position_embeddings"), int),
    **dict.fromkeys(("auto_map", "custom_pipelines", "sentence_transformers"), dict),
    "architectures": list[str],
    "id2label": dict[schema.Digits, str | float | bool],
}
_SETTINGS_SCHEMA = {
    "task": str,
    "global_step": int,
    "labels": list[str],
    "files": list[str],
    model_card.BASE_MODEL: str,
    model_card.SCORES: schema.object_with(results=dict[str, float], caveats=list[str]),
    "vocabulary": schema.object_with(size=int, unused=list[list[int]], sha256=str),
}
_ACTIVATION_ALIASES = {"gelu_fast": "gelu_new", "gelu_pytorch_tanh": "gelu_new", "gelu_python": "gelu", "swish": "silu"}


def is_model_folder(path: str) -> bool:
    return files.exists(files.join(path, CONFIG))


def read_config(path: str) -> BertConfig:
    fields = schema.read(path, _CONFIG_SCHEMA)
    family = registry.named_in(fields, path)
    config_fields.check(fields, family, path)
    fields = schema.checked(family.read_fields(fields), _CONFIG_SCHEMA, path)
    activation = fields.get("hidden_act", "gelu")
    fields = fields | {"hidden_act": _ACTIVATION_ALIASES.get(activation, activation)}
    return family.config_class.from_fields(fields, path)


def read(name: str, locate: Locate) -> Checkpoint:
    whole, locate = locate, sentence_transformers.encoder_files(locate)
    if adapter := lora.find(name, locate):
        locate = _with_base(locate, adapter.base)
    config_path = locate(CONFIG)
    if config_path is None:
        raise InputError(f"{name} has no {CONFIG}, so it is not a model.")
    config = read_config(config_path)
    fields = schema.read(config_path, _CONFIG_SCHEMA)
    family = registry.named_in(fields, config_path)
    fields = adapter.with_head(fields, family) if adapter else fields
    if path := locate(SETTINGS):
        settings = read_settings(path)
    else:
        settings = _foreign_settings(fields) | sentence_transformers.read_settings(whole, config)
        settings = sentence_transformers.read_length(locate, config, settings["architecture"]) | settings
        settings["activation"] = sentence_transformers.read_activation(whole, fields) or settings.get("activation", "")
    classes = fields.get("tokenizer_class"), family.tokenizer_class
    segments = str(fields.get("transformers_version")), config.reads_segments
    tokenizer, has_casing = tokenizer_files.read(locate, registry.tokenizer_rebuilders(), *classes, *segments)
    if tokenizer and "task" not in settings:
        family.check_tokenizer(tokenizer, fields, config_path)
    weights: Callable[[], Weights] = functools.partial(_read_weights, name, locate, family, fields, config, adapter)
    dense: dict[str, Callable[[], Weights]] = {}
    if "task" not in settings and "head_pooling" in settings:  # a cross-encoder, whose head is in its modules
        weights = _joined(weights, functools.partial(sentence_transformers.read_head, name, whole, gives_score=True))
    elif "task" not in settings:
        dense["dense"] = functools.partial(sentence_transformers.read_head, name, whole)
    spell = family.names.theirs
    stored = Checkpoint(name, config, tokenizer, has_casing, settings, weights, spell, family, locate, dense)
    return pooling_block.removed(stored)


def _joined(one: Callable[[], Weights], other: Callable[[], Weights]) -> Callable[[], Weights]:
    return lambda: one() | other()


def _with_base(adapter: Locate, base: Locate) -> Locate:
    """Finds an adapter's files, and takes the config and tokenizer from its base model if it lacks them."""
    has_tokenizer = any(map(adapter, (tokenizer_files.COMBINED, tokenizer_files.VOCABULARY, tokenizer_files.PIECES)))
    inherited = (CONFIG, *(() if has_tokenizer else tokenizer_files.NAMES))
    return lambda name: adapter(name) or (base(name) if name in inherited else None)


def read_settings(path: str) -> dict[str, Any]:
    settings = files.read_json(path)
    files.check_version(settings, FORMAT_VERSION, path)
    return schema.checked(settings, _SETTINGS_SCHEMA, path)


def check_vocabulary(name: str, settings: dict[str, Any], tokenizer: BaseTokenizer | None) -> None:
    if tokenizer and (recorded := settings.get("vocabulary")) and not fits_summary(tokenizer.vocabulary, recorded):
        raise InputError(
            f"{name} has another vocabulary ({len(tokenizer.vocabulary):,} entries) than the one that it was trained "
            f"with ({recorded['size']:,}), so its ids would mean other words. Its {tokenizer_files.VOCABULARY} or "
            f"{tokenizer_files.COMBINED} was cut short or replaced: put the model's own back."
        )


def _foreign_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns what transformers' config says of the task. The task infers the rest from the weights."""
    labels = fields.get("id2label") or {}
    return {
        "architecture": next(iter(fields.get("architectures") or []), None),
        "labels": [str(labels[key]) for key in sorted(labels, key=int)],
        "problem_type": fields.get("problem_type"),
    }


def _read_weights(
    name: str, locate: Locate, family: Family, fields: Fields, config: BertConfig, adapter: lora.Adapter | None
) -> Weights:
    source = (adapter.base_name, adapter.base) if adapter else (name, locate)
    theirs = {_modern(key, family): value for key, value in tensor_files.read_all(*source).items()}
    is_tied = fields.get("tie_word_embeddings") is not False
    theirs = _adapted(theirs, adapter, family, is_tied) if adapter else theirs
    theirs, names = family.read_tensors(theirs, fields), family.names
    fault = "" if family.has_our_masked_lm(config) else f"has {family.masked_lm_act}, and its hidden_act differs"
    # The decoder is tied to the word embeddings, and a file may hold either or both.
    if (bias := theirs.pop(f"{family.decoder_prefix}bias", None)) is not None:
        bias_name = names.theirs("masked_lm.bias")
        theirs[bias_name] = theirs.get(bias_name, bias) if is_tied else bias
    if (decoder := theirs.pop(f"{family.decoder_prefix}weight", None)) is not None:
        words = theirs.setdefault(names.theirs("encoder.embeddings.words"), decoder)
        fault = fault if np.array_equal(decoder, words) else "is not tied to its word table"
    elif not is_tied:
        fault = "is not tied to its word table"
    for buffer in ("position_ids", "token_type_ids"):  # constants, not weights
        theirs.pop(f"{family.encoder_prefix}embeddings.{buffer}", None)
    _check_plain(name, theirs, family)
    weights = {names.ours(key): _orient(names.ours(key), value) for key, value in theirs.items()}
    if fault and (head := [key for key in weights if key.startswith("masked_lm.")]):
        log.warning(f"The masked-LM head of {name} {fault}, so it is left out.")
        weights = {key: value for key, value in weights.items() if key not in head}
    return weights | (tensor_files.read(path) if (path := locate(EXTRA_HEADS)) else {})


def _adapted(base: Weights, adapter: lora.Adapter, family: Family, is_tied: bool) -> Weights:
    """Merges the adapter, which changes the embeddings and the masked-LM decoder separately even if they are tied."""
    words, bias = map(family.names.theirs, ("encoder.embeddings.words", "masked_lm.bias"))
    decoder, decoder_bias = f"{family.decoder_prefix}weight", f"{family.decoder_prefix}bias"
    if is_tied and words in base:
        base = {decoder: base[words]} | base
    tensors = adapter.merged(base, functools.partial(_modern, family=family))
    has_new_bias = tensors.get(decoder_bias) is not base.get(decoder_bias)
    return tensors | ({bias: tensors[decoder_bias]} if has_new_bias else {})


def _check_plain(name: str, theirs: Weights, family: Family) -> None:
    """Refuses integer weights, and tensors that modify an encoder's layer, such as scales, masks and adapters."""
    known = {key: value for key, value in theirs.items() if family.names.knows(family.names.ours(key))}
    tensor_files.require_floats(name, known)
    for key in sorted(theirs.keys() - known.keys()):
        parts = key.split(".")
        layers = (".".join(parts[:length]) for length in range(1, len(parts)))
        ours = (family.names.ours(f"{layer}.weight") for layer in layers)
        if any(weight.startswith("encoder.") and family.names.knows(weight) for weight in ours):
            raise InputError(
                f"{name} has the tensor {key}, so that layer is quantized, pruned or adapted in a way that bert-tf "
                "would ignore. Use the model that it was made from, or save it with plain weights."
            )


def _modern(name: str, family: Family) -> str:
    """Adds the prefix that a bare encoder's file omits, and renames old files' `gamma` and `beta`."""
    if family.names.has_their_prefix(f"{family.encoder_prefix}{name.partition('.')[0]}."):
        name = family.encoder_prefix + name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _orient(our_name: str, value: np.ndarray) -> np.ndarray:
    """Transposes a kernel, since PyTorch's are [out, in]."""
    return value.T if our_name.endswith(".kernel") else value


def write(
    folder: str,
    model: Checkpoint,
    head: StandardHead | None,
    task_files: Mapping[str, str],
    usage: Usage = Usage(),  # noqa: B008
) -> None:
    """Saves the model in place of any that bert-tf saved there before, and touches no other file."""
    model = pooling_block.added(model)
    config, head = model.require_config(), head or NO_HEAD
    family = (model.family or registry.for_new_model(config)).saved_as(head, config, model.tokenizer)
    head, names = head if family.runs(head, config) else NO_HEAD, family.names
    shared = {name: value for name, value in model.weights.items() if family.stores(name, head)}
    tensors = {names.theirs(name): _orient(name, value) for name, value in shared.items()}
    fields = {"model_type": family.model_type} | config.fields() | _head_fields(family, head)
    tensors, fields = family.write(tensors, fields, model.tokenizer)

    with files.scratch_folder(folder) as scratch:
        tensor_files.write(files.join(scratch, WEIGHTS), tensors)
        if extra := {name: value for name, value in model.weights.items() if name not in shared}:
            tensor_files.write(files.join(scratch, EXTRA_HEADS), extra)
        if model.tokenizer is not None:
            inputs = _input_names(config, model.tokenizer)
            combined = family.tokenizer_class == tokenizer_files.ANY_FILE  # for which transformers reads no vocab.txt
            # With truncation=True, transformers then cuts a classifier's text where we do.
            is_classifier = head.kind == "ForSequenceClassification"
            length = model.settings["max_seq_length"] if is_classifier else config.max_position_embeddings
            tokenizer_files.write(scratch, model.tokenizer, length, combined, **inputs)
        sentence_transformers.write(scratch, model.settings, config, model.weights)
        for name, text in task_files.items():
            files.write_text(files.join(scratch, name), text)
        new = [*files.names_in(scratch), SETTINGS, CONFIG]  # config.json last, so nobody opens half a model
        settings = write_settings(scratch, model.settings | {"files": new}, model.tokenizer)
        files.write_json(files.join(scratch, CONFIG), fields)
        old = own_files(folder)
        _check_free(folder, scratch, new, old)
        if not model_card.keeps_users(folder):  # the card is not in `files`, since the user may take it over
            model_card.write(scratch, model_card.text(settings, usage, fields))
            new = [model_card.NAME, *new]
        files.publish(scratch, folder, new, old)


def add_scores(folder: str, usage: Usage, results: Mapping[str, float], caveats: Sequence[str]) -> None:
    """Stores a saved model's scores in bert_tf.json, and writes its card again."""
    settings = read_settings(files.join(folder, SETTINGS))
    settings[model_card.SCORES] = {"results": dict(results), "caveats": list(caveats)}
    files.write_json(files.join(folder, SETTINGS), settings)
    if not model_card.keeps_users(folder):
        model_card.write(folder, model_card.text(settings, usage, files.read_json(files.join(folder, CONFIG))))


def _input_names(config: BertConfig, tokenizer: BaseTokenizer) -> dict[str, list[str]]:
    """Returns `model_input_names` for transformers. Only BertTokenizer gives segment ids by default."""
    if not config.reads_segments:
        return {"model_input_names": ["input_ids", "attention_mask"]}
    is_told = tokenizer.stored_files and tokenizer.second_segment
    return {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]} if is_told else {}


def own_files(folder: str) -> list[str]:
    """Returns the files that bert-tf wrote in the folder, with config.json last."""
    if not files.exists(path := files.join(folder, SETTINGS)):
        return []
    settings = read_settings(path)
    names = settings.get("files") or [*_unlisted_files(folder, settings), SETTINGS, CONFIG]
    return [*model_card.own_card(folder), *files.present(folder, names)]


def _unlisted_files(folder: str, settings: dict[str, Any]) -> Iterator[str]:
    """Infers the files of a folder from release 0.1.0, which kept no list."""
    yield from (WEIGHTS, EXTRA_HEADS)
    tokenizer_class = optional_json(in_folder(folder), tokenizer_files.OPTIONS).get("tokenizer_class")
    if tokenizer_class == "BertTokenizer":
        yield from (tokenizer_files.VOCABULARY, tokenizer_files.OPTIONS)
    elif tokenizer_class:
        yield from tokenizer_files.NAMES
    if settings.get("knowledge"):
        yield KNOWLEDGE
    if "pooling" in settings and files.exists(files.join(folder, sentence_transformers.POOLING)):
        yield from sentence_transformers.NAMES


def _check_free(folder: str, scratch: str, new: list[str], old: list[str]) -> None:
    for name in files.present(folder, dict.fromkeys([*new, *_ALWAYS_READ])):
        path, ours = files.join(folder, name), files.join(scratch, name)
        if name not in old and not (name in new and files.read_bytes(path) == files.read_bytes(ours)):
            fate = "replace it" if name in new else "make it pass for the model's own"
            raise InputError(f"bert-tf did not write {path}, and saving would {fate}. Move it, or use another folder.")


def _head_fields(family: Family, head: StandardHead) -> Fields:
    activation = head.activation and {"activation_fn": sentence_transformers.ACTIVATIONS[head.activation]}
    fields = {
        "architectures": [family.class_prefix + head.kind],
        "problem_type": head.problem_type,
        "id2label": dict(enumerate(head.labels)),
        "label2id": {label: index for index, label in enumerate(head.labels)},
        "sentence_transformers": activation,
    }
    return {name: value for name, value in fields.items() if value}


def write_settings(folder: str, settings: dict[str, Any], tokenizer: BaseTokenizer | None) -> dict[str, Any]:
    """Writes bert_tf.json, and returns its content."""
    stamp = {"format_version": FORMAT_VERSION, "bert_tf_version": __version__}
    vocabulary = {"vocabulary": summary(tokenizer.vocabulary)} if tokenizer else {}
    files.write_json(files.join(folder, SETTINGS), content := stamp | settings | vocabulary)
    return content
