"""DeBERTa's files as Microsoft released them, and its buckets as transformers computes them."""

import io
import json
from pathlib import Path

import safetensors.torch
import sentencepiece
import torch
import transformers
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

LINES = [
    "The film was good.",
    "Ann left Oslo, and the film's bad.",
    "Who left the Café?",
    "他住在南京附近。",
    "南京很好",
]


def sentence_pieces(path, algorithm="unigram"):
    """With the releases' special tokens, among which there is no [MASK]."""
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES * 3),
        model_writer=(model := io.BytesIO()),
        model_type=algorithm,
        vocab_size=60,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
        **{f"{role}_id": index for index, role in enumerate(special)},
        **{f"{role}_piece": token for role, token in special.items()},
    )
    Path(path).write_bytes(model.getvalue())


def as_released(folder):
    """Turns a masked LM that transformers saved into a folder with the files, fields and tensors of a v3 release."""
    folder = Path(folder)
    (folder / "tokenizer.json").unlink()
    sentence_pieces(folder / "spm.model")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    config = json.loads((folder / "config.json").read_bytes()) | {"pos_att_type": "p2c|c2p"}
    later = ("architectures", "legacy", "dtype", "transformers_version", "tie_word_embeddings", "pooler_", "pad_")
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if not k.startswith(later)}))

    tensors = {
        name.replace("cls.predictions", "lm_predictions.lm_head").replace(".transform", ""): value
        for name, value in safetensors.torch.load_file(folder / "model.safetensors").items()
    }
    size, positions = config["hidden_size"], config["max_position_embeddings"]
    shapes = {
        "deberta.embeddings.word_embeddings._weight": (config["vocab_size"], size),
        **{f"deberta.embeddings.position_embeddings.{leaf}": (positions, size) for leaf in ("weight", "_weight")},
        **{f"mask_predictions.{name}": (size,) for name in ("dense.bias", "LayerNorm.weight", "LayerNorm.bias")},
        "mask_predictions.dense.weight": (size, size),
        "mask_predictions.classifier.weight": (1, size),
        "mask_predictions.classifier.bias": (1,),
    }
    tensors |= {name: torch.randn(shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def random_xsmall(folder, vocab_size):
    """A classifier with deberta-v3-xsmall's settings. Its weights are large enough for attention to be uneven."""
    config = transformers.DebertaV2Config(
        hidden_size=384,
        num_hidden_layers=12,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        pos_att_type="p2c|c2p",
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        vocab_size=vocab_size,
        initializer_range=0.05,
    )
    torch.manual_seed(0)
    transformers.DebertaV2ForSequenceClassification(config).save_pretrained(folder)


def buckets(count, most, reach):
    rows = make_log_bucket_position(torch.arange(-reach, reach + 1), count, most).long() + count
    return rows.clamp(0, 2 * count - 1).tolist()
