"""The fields of transformers' tokenizer files: those that we honour, and those known to leave the ids as they are.

Any other stops the load. The lists follow `PreTrainedTokenizerBase` and `TokenizersBackend` in transformers 5.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from bert_tf import InputError

# Any name that ends in "_token" is honoured too.
_HONOURED = """
    tokenizer_class added_tokens_decoder additional_special_tokens extra_special_tokens model_specific_special_tokens
    do_lower_case strip_accents tokenize_chinese_chars keep_accents add_prefix_space split_special_tokens
    model_input_names truncation_side model_max_length max_len bert_tf_honours_options split_by_punct unk_id
"""
_WHERE_IT_CAME_FROM = """
    name_or_path _name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file vocab_file merges_file
    backend is_local local_files_only files_loaded cache_dir revision subfolder force_download trust_remote_code token
    _commit_hash _from_auto _from_pipeline processor_class use_fast from_slow from_pt from_tf device device_map dtype
    torch_dtype verbose config model_type transformers_version __type
"""
# Each call of the tokenizer sets these anew. Our answers equal those for an unpadded row.
_OF_ONE_CALL = """
    max_length stride truncation truncation_strategy padding padding_side pad_to_multiple_of pad_token_type_id
    pad_to_max_length add_special_tokens return_tensors return_token_type_ids return_attention_mask
    return_offsets_mapping return_special_tokens_mask is_split_into_words
"""
_FOR_DECODING_OR_CHAT = """
    clean_up_tokenization_spaces spaces_between_special_tokens errors trim_offsets chat_template response_template
    response_schema use_default_system_prompt
"""
# transformers stores whatever a script passed to `from_pretrained`, and its default tokenizers never read these.
_NEVER_READ = """
    never_split remove_space sp_model_kwargs legacy lowercase do_lower lower_case do_lowercase handle_chinese_chars
    clean_text wordpieces_prefix max_seq_length max_seq_len max_position_embeddings model_max_len num_labels
    id2label label2id problem_type ignore_mismatched_sizes output_attentions output_hidden_states return_dict
    vocab_type
"""
_KNOWN = {*(_HONOURED + _WHERE_IT_CAME_FROM + _OF_ONE_CALL + _FOR_DECODING_OR_CHAT + _NEVER_READ).split()}
_SOLE_VALUES = {"do_basic_tokenize": True, "init_inputs": [], "auto_map": {}, "fix_mistral_regex": False}
TOKEN_LISTS = ("model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens")
_STEPS = {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder", "truncation", "padding"}
_INPUTS = {"input_ids", "token_type_ids", "attention_mask"}
# The first classes give segment ids unless `model_input_names` says otherwise. The second never did.
_WITH_SEGMENTS = {"Bert", "Electra", "MobileBert", "ConvBert", "SqueezeBert", "LayoutLM", "DebertaV2"}
_WITHOUT_SEGMENTS = {"DistilBert", "Roberta", "XLMRoberta", "Camembert", "MPNet"}


def check_options(options: Mapping[str, Any], path: str | None) -> None:
    for name, value in options.items():
        is_known = name in _KNOWN or name.endswith("_token") or value in (None, _SOLE_VALUES.get(name))
        if not is_known or (name == "model_input_names" and not set(value) <= _INPUTS):
            raise _refusal(path, name, value)


def check_steps(combined: Mapping[str, Any], path: str | None) -> None:
    if unknown := sorted(combined.keys() - _STEPS - {"version", "added_tokens"}):
        raise _refusal(path, unknown[0], combined[unknown[0]])


def _refusal(path: str | None, name: str, value: Any) -> InputError:
    return InputError(
        f"{path} sets {name} to {value!r:.60}, which bert-tf does not support, so the model might get the wrong ids. "
        "If you know that it changes nothing, delete it from a copy of the model."
    )


def gives_segments(options: Mapping[str, Any], family: str, saved_by: str) -> bool:
    """Whether the model was fed `token_type_ids`. `saved_by` is the `transformers_version` of its config.json.

    Up to transformers 4, a class gave them unless it said otherwise. Since 5, it must say that it does.
    """
    if "model_input_names" in options:
        return "token_type_ids" in options["model_input_names"]
    major = saved_by.partition(".")[0]
    return family in _WITH_SEGMENTS if major.isdecimal() and int(major) >= 5 else family not in _WITHOUT_SEGMENTS


def truncation_side(options: Mapping[str, Any], combined: Mapping[str, Any], path: str | None) -> str:
    side = options.get("truncation_side") or (combined.get("truncation", {}).get("direction") or "right").lower()
    if side not in ("left", "right"):
        raise _refusal(path, "truncation_side", side)
    return side


def special_tokens(options: Mapping[str, Any], vocabulary: Container[str]) -> list[str]:
    """Returns the listed special tokens, and those with a role such as `bos_token` if the vocabulary has them.

    Scripts often name a role's token that the model has no embedding for.
    """
    roles = _contents(value for name, value in options.items() if name.endswith("_token"))
    tokens = [token for token in roles if token in vocabulary]
    for listed in (options.get(name) or [] for name in TOKEN_LISTS):
        tokens += _contents(listed.values() if isinstance(listed, dict) else listed)
    return tokens


def _contents(tokens: Iterable[Any]) -> list[str]:
    contents = (token.get("content") if isinstance(token, dict) else token for token in tokens)
    return [content for content in contents if content and isinstance(content, str)]
