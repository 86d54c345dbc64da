"""Refuses a config.json with a field that we neither implement nor know to be harmless."""

import dataclasses
import os
import re
from collections.abc import Collection

from bert_tf import InputError
from bert_tf.checkpoints.families.family import Family, Fields

IGNORE_VARIABLE = "BERT_TF_IGNORE_FIELDS"  # a comma-separated list of further harmless fields

# Read for every family, outside the encoder's own config.
_HONOURED = """
    model_type architectures id2label problem_type tokenizer_class pad_token_id tie_word_embeddings
    sentence_transformers sbert_ce_default_activation_function
"""
# Regular expressions for the fields that change no answer of an encoder, whatever their values.
_HARMLESS = {
    "where the model came from": """
        _?name_or_path _commit_hash transformers_version (torch_)?dtype model_name name language finetuning_task
        task_specific_params transformers.js_config _attn_implementation_autoset unsloth_version unsloth_fixed
    """,
    "how transformers computes and returns the same numbers": """
        _?attn_implementation(_internal)? _?experts_implementation output_(attentions|hidden_states|past) return_dict
        use_cache torchscript use_bfloat16 xla_device chunk_size_feed_forward reference_compile
        deterministic_flash_attn repad_logits_with_grad sparse_prediction sparse_pred_ignore_index
    """,
    "training": r"""
        \w*dropout(_prob|_rate)? layerdrop gradient_checkpointing initializer_cutoff_factor tf_legacy_loss
        generator_size learning_rate weight_decay (train_|eval_)?batch_size num_(train_)?epochs seed
        total_flos class_weights
    """,
    "what the weights or the tokenizer's files say too": """
        _?num_labels label2id (bos|eos|cls|sep|mask|unk)_token_ids? sinusoidal_pos_embds tie_weights_
    """,
    "text generation, whose defaults transformers used to write into every config": """
        (max|min)_length do_sample early_stopping num_beams num_beam_groups diversity_penalty temperature top_[kp]
        typical_p (encoder_)?repetition_penalty length_penalty (encoder_)?no_repeat_ngram_size bad_words_ids
        num_return_sequences output_scores return_dict_in_generate forced_(bos|eos)_token_id remove_invalid_values
        exponential_decay_length_penalty (begin_)?suppress_tokens (epsilon|eta)_cutoff decoder_start_token_id
        tie_encoder_decoder cross_attention_hidden_size _from_model_config num_assistant_tokens(_schedule)?
        assistant_confidence_threshold (assistant|target)_lookbehind
    """,
    "heads that the model's class does not have": """
        pooler_(fc_size|num_attention_heads|num_fc_layers|size_per_head) summary_(type|use_proj|activation)
    """,
}
_HARMLESS_NAME = re.compile("|".join(" ".join(_HARMLESS.values()).split()))
# Other programs' fields, which are harmless at these values.
_HARMLESS_VALUES: Fields = {
    "directionality": "bidi",  # Google's BERT
    "pooler_type": "first_token_transform",
    "net_structure_type": 0,  # Google's ALBERT
    "gap_size": 0,
    "num_memory_blocks": 0,
    "down_scale_factor": 1,
    "layers_to_keep": [],
    "causal_mask": False,  # ModernBERT's training code
    "prefix": "",
}


def check(fields: Fields, family: Family, path: str) -> None:
    if code := fields.get("auto_map") or fields.get("custom_pipelines"):
        raise InputError(
            f"{path} names model code of its own, for {', '.join(code)}, and bert-tf never runs such code. "
            "Use a model that transformers loads without trust_remote_code."
        )
    if fields.get("quantization_config"):
        raise InputError(
            f"{path} has a quantization_config, and bert-tf does not read quantized weights. Use the model that it "
            "was made from. `bert-tf export` can quantize that one."
        )
    sole_values = family.sole_values(fields)
    for name, usual in sole_values.items():
        if fields.get(name) not in (usual, None):
            raise InputError(f"{path} has {name} {fields[name]!r}, which bert-tf would run wrongly. Use another model.")
    known = {
        *_HONOURED.split(),
        *sole_values,
        *(field.name for field in dataclasses.fields(family.config_class)),
        *filter(None, family.field_names.values()),
        *family.other_fields,
        *("auto_map", "custom_pipelines", "quantization_config"),  # empty, as checked above
        *filter(_HARMLESS_NAME.fullmatch, fields),
        *(name for name, usual in _HARMLESS_VALUES.items() if fields.get(name) == usual),
    }
    refuse_unknown(fields, known, path)


def refuse_unknown(fields: Fields, known: Collection[str], path: str) -> None:
    """Raises an error for fields that are not `known`. A null field counts as absent."""
    ignored = [name.strip() for name in os.environ.get(IGNORE_VARIABLE, "").split(",") if name.strip()]
    unknown = [name for name, value in fields.items() if value is not None and name not in (*known, *ignored)]
    if unknown:
        settings = ", ".join(f"{name} ({fields[name]!r:.40})" for name in unknown)
        raise InputError(
            f"{path} has settings that bert-tf does not know, and which might change the model's answers: {settings}. "
            "If the model's own code does not need them to answer, delete them from the file, or set the environment "
            f"variable {IGNORE_VARIABLE}={','.join([*ignored, *unknown])}."
        )
