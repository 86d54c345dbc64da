"""Toy models of each family as transformers makes them, and its tokenizers' answers."""

import json
import string
from pathlib import Path

import numpy
import safetensors.torch
import tokenizers
import torch
import transformers

TEXT = "The film was good. Ann left Oslo, and the film was bad. Who left the good film? 南京很好"


WORDS = [*".,?\"'南京", *string.ascii_lowercase, "the", "film", "good", "os"]
PIECES = [(piece, -3 - n / 50) for n, piece in enumerate(["▁", *(w if len(w) == 1 else f"▁{w}" for w in WORDS)])]
WORDPIECES = [*WORDS, *(f"##{letter}" for letter in string.ascii_lowercase)]
ROBERTAS = ["<s>", "<pad>", "</s>", "<unk>"]
SHAPE = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 20}
SHAPES = {
    "Albert": {"embedding_size": 8},
    "Roberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "XLMRoberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "DistilBert": {"hidden_dim": 20},
    "Electra": {"embedding_size": 8},
    "ModernBert": {"num_hidden_layers": 4, "local_attention": 4, "classifier_pooling": "mean", "pad_token_id": 0},
    "DebertaV2": {  # v3's settings, with so few buckets that every test has longer rows
        "relative_attention": True,
        "position_buckets": 8,
        "pos_att_type": "p2c|c2p",
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
}


def _tokenizer(family):
    def numbered(tokens):
        return {token: index for index, token in enumerate(tokens)}

    def scored(tokens):
        return [(token, 0.0) for token in tokens]

    if family in ("DistilBert", "Electra"):
        return transformers.BertTokenizer(numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDPIECES]))
    if family == "MPNet":
        return transformers.MPNetTokenizer(numbered([*ROBERTAS, "[UNK]", "[CLS]", "[SEP]", *WORDPIECES, "<mask>"]))
    if family == "Albert":
        return transformers.AlbertTokenizer(scored(["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]) + PIECES)
    if family == "DebertaV2":  # [MASK] is added after the pieces
        return transformers.DebertaV2Tokenizer(scored(["[PAD]", "[CLS]", "[SEP]", "[UNK]"]) + PIECES)
    if family in ("XLMRoberta", "Bert"):  # this BERT has XLM-R's, as the multilingual MiniLM does
        own = transformers.XLMRobertaTokenizer(scored(ROBERTAS) + PIECES + scored(["<mask>"]))
        return own if family == "XLMRoberta" else _any_file(own.backend_tokenizer, "<s> </s> <unk> <pad> <mask>")
    learner = tokenizers.ByteLevelBPETokenizer()
    special = [*ROBERTAS, tokenizers.AddedToken("<mask>", lstrip=True)] if family == "Roberta" else []
    learner.train_from_iterator([TEXT], 300, min_frequency=1, special_tokens=special, show_progress=False)
    if family == "Roberta":
        return transformers.RobertaTokenizer(**_pairs(learner), mask_token=special[-1])
    own = tokenizers.Tokenizer.from_str(learner.to_str())  # as ModernBERT's: its special tokens lie among added ones
    own.add_tokens(["  "])
    own.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]", tokenizers.AddedToken("[MASK]", lstrip=True)])
    own.add_tokens([f"[unused{number}]" for number in range(5)])
    ends = [(token, own.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    own.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", ends)
    own.normalizer = tokenizers.normalizers.NFC()
    return _any_file(own, "[CLS] [SEP] [UNK] [PAD] [MASK]")


def _any_file(tokenizer, special):
    roles = dict(zip(("cls_token", "sep_token", "unk_token", "pad_token", "mask_token"), special.split(), strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def _pairs(learner):
    model = json.loads(learner.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def make(family, head, folder, **changes):
    """Every weight is random, biases and norms too, so that swapping two of them shows."""
    tokenizer, labels = _tokenizer(family), {"num_labels": 3} if head.endswith("Classification") else {}
    shape = SHAPE | {"vocab_size": len(tokenizer), "max_position_embeddings": 66} | SHAPES.get(family, {})
    config = getattr(transformers, f"{family}Config")(**shape | labels | changes)
    torch.manual_seed(0)
    network = getattr(transformers, family + head)(config)
    for weight in network.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def each_alone(model, architecture, rows):
    """For each text or pair, through the folder's own tokenizer. transformers must open the folder whole."""
    network, report = getattr(transformers, architecture).from_pretrained(model, output_loading_info=True)
    assert not any(report.values()), report
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    with torch.no_grad():
        return [network(**tokenizer(*texts, return_tensors="pt")).logits[0].tolist() for texts in rows]


def masked_logits(model, architecture, text):
    network, report = getattr(transformers, architecture).from_pretrained(model, output_loading_info=True)
    assert not any(report.values()), report
    inputs = transformers.AutoTokenizer.from_pretrained(model)([text], padding=True, return_tensors="pt")
    return {"ids": inputs["input_ids"][0].tolist(), "logits": network(**inputs)[0][0].tolist()}


def last_states(model, rows):
    tokenizer, network = (
        transformers.AutoTokenizer.from_pretrained(model),
        transformers.AutoModel.from_pretrained(model),
    )
    with torch.no_grad():
        return [network(**tokenizer(*texts, return_tensors="pt")).last_hidden_state[0].tolist() for texts in rows]


def write_outputs(model, head, rows, path):
    """For rows of ids, each run alone: their tokens' states and logits end to end, and those states in float64."""
    network, outputs = getattr(transformers, f"AutoModel{head}").from_pretrained(model), {}
    if hasattr(network, "predictions"):  # ALBERT's file has its trained bias, and zeros that transformers prefers
        network.predictions.decoder.bias = network.predictions.bias
    with torch.no_grad():
        for ids in map(torch.tensor, rows):
            own = dict(network(ids[None], output_hidden_states=True))
            for name, values in (own | {"states": own.pop("hidden_states")[-1]}).items():
                outputs.setdefault(name, []).append(values[0] if values.shape[1] == len(ids) else values)
        exact = network.base_model.double()
        outputs["exact_states"] = [exact(torch.tensor([ids])).last_hidden_state[0] for ids in rows]
    numpy.savez(path, **{name: torch.cat(parts).numpy() for name, parts in outputs.items() if name != "hidden_states"})


def pickled(folder, shards=1):
    """Turns a folder's safetensors into PyTorch's own files."""
    tensors = safetensors.torch.load_file(path := Path(folder, "model.safetensors"))
    path.unlink()
    names = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-{number}.bin" for number in range(shards)]
    places = {key: names[number % shards] for number, key in enumerate(tensors)}
    for name in names:
        torch.save({key: value for key, value in tensors.items() if places[key] == name}, Path(folder, name))
    if shards > 1:
        Path(folder, "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


def encode(model, texts, **options):
    """Each of `texts` is a text, a pair, or with `is_split_into_words` a list of words."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, **options.pop("loading", {}))
    split = options.get("is_split_into_words")
    arguments = ([text] if split or isinstance(text, str) else text for text in texts)
    return [dict(tokenizer(*own, return_offsets_mapping=True, **options)) for own in arguments]


def encode_batch(model, texts, text_pairs, max_length):
    """Padded to `max_length`, under our encoder's input names. A model without segment ids gets none."""
    options = (
        {"padding": "max_length", "truncation": True, "max_length": max_length} if max_length else {"padding": True}
    )
    inputs = transformers.AutoTokenizer.from_pretrained(model)(texts, text_pairs, **options)
    names = {"attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    return {names.get(name, name): values for name, values in inputs.items()}
