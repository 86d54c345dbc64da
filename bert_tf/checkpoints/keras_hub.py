"""Preset folders of keras-hub's BertBackbone. They are JSON and HDF5, so keras-hub itself is not needed."""

import io
import re
import unicodedata
from typing import Any

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import schema
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_files import in_folder
from bert_tf.checkpoints.weight_names import POOLER, NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.text.vocabulary import MASK, PAD, read_vocabulary, write_vocabulary

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.weights.h5", "tokenizer.json"
_VOCABULARY = "assets/tokenizer/vocabulary.txt"
_BLOCK = "layers/transformer_encoder_#/"
NAMES = NameTable(
    {
        "encoder.embeddings.words": "layers/reversible_embedding/vars/A",
        "encoder.embeddings.segments": "layers/embedding/vars/A",
        "encoder.embeddings.positions": "layers/position_embedding/vars/A",
        "encoder.embeddings.norm.": "layers/layer_normalization/",
        "encoder.blocks.#.attention.query.": _BLOCK + "_self_attention_layer/query_dense/",
        "encoder.blocks.#.attention.key.": _BLOCK + "_self_attention_layer/key_dense/",
        "encoder.blocks.#.attention.value.": _BLOCK + "_self_attention_layer/value_dense/",
        "encoder.blocks.#.attention.merge.": _BLOCK + "_self_attention_layer/output_dense/",
        "encoder.blocks.#.attention_norm.": _BLOCK + "_self_attention_layer_norm/",
        "encoder.blocks.#.expand.": _BLOCK + "_feedforward_intermediate_dense/",
        "encoder.blocks.#.contract.": _BLOCK + "_feedforward_output_dense/",
        "encoder.blocks.#.output_norm.": _BLOCK + "_feedforward_layer_norm/",
        "encoder.pooler.dense.": "layers/dense/",
    },
    # Keras numbers a layer's variables. Here they are letters, since NameTable takes any digit for a block's number.
    {"kernel": "vars/A", "bias": "vars/B", "gamma": "vars/A", "beta": "vars/B"},
)
_FIELDS = {
    "vocab_size": "vocabulary_size",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "hidden_size": "hidden_dim",
    "intermediate_size": "intermediate_dim",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "dropout",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",
}
_UNTRAINED = "untrained"  # marks a stand-in pooler. keras-hub ignores the mark, and drops it when it saves.


def is_preset(folder: str) -> bool:
    return (path := in_folder(folder)(CONFIG)) is not None and "registered_name" in files.read_json(path)


def read(folder: str) -> Checkpoint:
    path = files.join(folder, CONFIG)
    stored = schema.read(path, {"config": dict})
    if stored.get("class_name") != "BertBackbone":
        raise InputError(f"{folder} is a keras-hub preset of {stored.get('class_name')}. Name one of BertBackbone.")
    fields = {ours: stored["config"][theirs] for ours, theirs in _FIELDS.items() if theirs in stored.get("config", {})}
    if files.exists(files.join(folder, "task.weights.h5")):
        log.info(f"{folder} also has the head of a keras-hub task, which is left out. Only its backbone is read.")
    config, tokenizer = BertConfig.from_fields(fields, path), _read_tokenizer(folder)
    return Checkpoint(folder, config, tokenizer, bool(tokenizer), {}, lambda: _read_weights(folder), _their_name)


def _read_tokenizer(folder: str) -> WordPieceTokenizer | None:
    if not all(map(in_folder(folder), (TOKENIZER, _VOCABULARY))):
        return None
    options = schema.read(files.join(folder, TOKENIZER), {"config": dict}).get("config", {})
    vocabulary = read_vocabulary(files.join(folder, _VOCABULARY))
    lower, strip = options.get("lowercase", False), options.get("strip_accents", False)
    if lower and not strip and not _has_accents(vocabulary):  # keras-hub's default, which makes café [UNK]
        log.info(f"The vocabulary of {folder} has no accents, so they are stripped from text, as BERT does.")
        strip = True
    return WordPieceTokenizer(vocabulary, lower, strip_accents=strip, split_chinese=options.get("split_on_cjk", True))


def _has_accents(vocabulary: list[str]) -> bool:
    """Whether stripping accents would change an entry, as it also does a Hangul syllable."""
    text = " ".join(vocabulary)
    return not unicodedata.is_normalized("NFD", text) or "Mn" in map(unicodedata.category, text)


def _read_weights(folder: str) -> Weights:
    import h5py

    weights, path = {}, in_folder(folder)(WEIGHTS) or files.join(folder, WEIGHTS)

    def visit(their_name: str, stored: Any) -> None:
        if isinstance(stored, h5py.Dataset) and _UNTRAINED not in stored.attrs:
            if stored.external or stored.is_virtual:  # links to other files are not visited at all
                raise InputError(f"{path} takes {their_name} from outside the model's folder. Save the preset again.")
            if stored.dtype.kind != "f":
                raise InputError(f"{path} holds quantized or bfloat16 weights. Save the preset in float32.")
            name, value = _our_name(their_name), stored[()]
            weights[name] = value.reshape(_joined_heads(name, value.shape))

    try:
        with files.local_copy(path) as local, h5py.File(local, "r") as stream:
            stream.visititems(visit)
    except OSError as error:
        raise InputError(f"{path} is missing or damaged. Copy or save the preset again. ({error})") from error
    return weights


def write(folder: str, config: BertConfig, weights: Weights, tokenizer: WordPieceTokenizer | None) -> None:
    """`weights` are an encoder's, without heads."""
    import h5py

    if not config.hidden_act.startswith("gelu") or config.layer_norm_eps != BertConfig.layer_norm_eps:
        raise InputError(
            f"This model has hidden_act {config.hidden_act} and layer_norm_eps {config.layer_norm_eps}, but "
            f"keras-hub fixes them at GELU and {BertConfig.layer_norm_eps}. Choose another --format."
        )
    if tokenizer:
        _write_tokenizer(folder, tokenizer)
    stand_ins, size = {}, config.hidden_size
    if "encoder.pooler.dense.bias" not in weights:
        log.info("This model has no pooler, but a BertBackbone must. Its pooled_output is the tanh of [CLS]'s state.")
        stand_ins = {POOLER: np.eye(size, dtype=np.float32), "encoder.pooler.dense.bias": np.zeros(size, np.float32)}
    image = io.BytesIO()  # HDF5 crashes when it cannot write to a disk
    with h5py.File(image, "w") as stream:
        for name, value in (weights | stand_ins).items():
            stream[_their_name(name)] = value.reshape(_split_heads(name, value.shape, config.num_attention_heads))
        for name in stand_ins:
            stream[_their_name(name)].attrs[_UNTRAINED] = True
    with files.writing(files.join(folder, WEIGHTS)) as file:
        file.write(image.getbuffer())
    fields = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    _write_object(files.join(folder, CONFIG), "BertBackbone", fields | {"dropout": config.hidden_dropout_prob})


def _write_tokenizer(folder: str, tokenizer: WordPieceTokenizer) -> None:
    if missing := [token for token in (PAD, MASK) if token not in tokenizer.vocabulary]:
        raise InputError(f"keras-hub needs {missing[0]} in the vocabulary, which lacks it. Choose another --format.")
    write_vocabulary(files.join(folder, _VOCABULARY), tokenizer.vocabulary)
    options = {
        "lowercase": tokenizer.do_lower_case,
        "strip_accents": tokenizer.strip_accents,
        "split_on_cjk": tokenizer.split_chinese,
    }
    _write_object(files.join(folder, TOKENIZER), "BertTokenizer", options)


def _write_object(path: str, name: str, arguments: dict[str, Any]) -> None:
    names = {"module": "keras_hub.models", "class_name": name, "registered_name": f"keras_hub>{name}"}
    files.write_json(path, names | {"config": arguments})


def _their_name(name: str) -> str:
    """Translates to keras-hub's name, in which the first block has no number."""
    return NAMES.theirs(name).replace("encoder_0/", "encoder/").replace("vars/A", "vars/0").replace("vars/B", "vars/1")


def _our_name(name: str) -> str:
    lettered = name.replace("encoder/", "encoder_0/").replace("vars/0", "vars/A").replace("vars/1", "vars/B")
    return NAMES.ours(re.sub(r"(?<=_self_attention_layer/)_", "", lettered))  # Keras 2 wrote _query_dense


def _split_heads(name: str, shape: tuple[int, ...], heads: int) -> tuple[int, ...]:
    """Adds keras-hub's axis for heads: [H, N, D] and [N, D] for query, key and value, and [N, D, H] for output."""
    if re.search(r"\.(query|key|value)\.", name):
        return (*shape[:-1], heads, -1)
    return (heads, -1, shape[-1]) if name.endswith(".merge.kernel") else shape


def _joined_heads(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if re.search(r"\.(query|key|value)\.", name):
        return (*shape[:-2], -1)
    return (-1, shape[-1]) if name.endswith(".merge.kernel") else shape
