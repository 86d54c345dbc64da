"""What a subword model needs of its vocabulary, and how its tokenizer.json is rewritten for a part of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf import InputError
from bert_tf.text.json_tokenizer import Description

Model = dict[str, Any]  # the "model" of a tokenizer.json


def kind_of(model: Model) -> str:
    """Old files give no type, but each kind has a field that the others lack."""
    guess = "BPE" if "merges" in model else "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    if (kind := model.get("type", guess)) not in ("WordPiece", "Unigram", "BPE"):
        raise InputError(
            f"The model's tokenizer is a {kind} one, which cannot read a word in smaller pieces, so its vocabulary "
            "cannot be trimmed. Drop --trim_vocabulary."
        )
    return str(kind)


def ranked(model: Model) -> list[str]:
    """Returns the entries, with those first that were commonest in the text that the tokenizer was learned from."""
    if kind_of(model) == "Unigram":
        return [token for token, _ in sorted(model["vocab"], key=lambda entry: -entry[1])]
    return sorted(model["vocab"], key=model["vocab"].get)


def smallest_pieces(model: Model) -> set[str]:
    """Returns the entries that others cannot spell. With these, text has no unknown token that it did not have."""
    entries = set(ranked(model))
    if kind_of(model) == "BPE":
        return entries - {_merged(model, pair) for pair in _merges(model)}
    prefix = model.get("continuing_subword_prefix", "##") if kind_of(model) == "WordPiece" else ""

    def characters(token: str) -> list[str]:
        first = len(prefix) + 1 if token.startswith(prefix) else 1
        return [token[:first], *(prefix + character for character in token[first:])]

    is_byte = {f"<0x{byte:02X}>" for byte in range(256)}.__contains__  # SentencePiece's byte fallback
    spelled = ((token, characters(token)) for token in entries)
    return {token for token, parts in spelled if len(parts) == 1 or is_byte(token) or not entries.issuperset(parts)}


def with_parts(model: Model, tokens: Iterable[str]) -> set[str]:
    """Adds the entries that BPE goes through as it builds these. The other kinds match an entry whole."""
    parts = defaultdict[str, list[str]](list)
    for pair in _merges(model):
        parts[_merged(model, pair)] += pair
    found, waiting = set(), list(tokens)
    while waiting:
        if (token := waiting.pop()) not in found:
            found.add(token)
            waiting += parts.get(token, ())
    return found


def renumbered(description: Description, new_ids: Mapping[int, int]) -> Description:
    """Returns a tokenizer.json with only the entries that `new_ids` maps, from their old ids."""
    model = dict(description["model"])
    if kind_of(model) == "Unigram":
        model["vocab"] = [entry for index, entry in enumerate(model["vocab"]) if index in new_ids]
        model["unk_id"] = new_ids.get(model.get("unk_id", -1))
    else:
        model["vocab"] = entries = {token: new_ids[i] for token, i in model["vocab"].items() if i in new_ids}
        if "merges" in model:
            merges = zip(model["merges"], _merges(model), strict=True)
            model["merges"] = [merge for merge, pair in merges if entries.keys() >= {*pair, _merged(model, pair)}]
    return (
        {"version": "1.0"}
        | description
        | {
            "model": model,
            "added_tokens": [token | {"id": new_ids[token["id"]]} for token in description.get("added_tokens", [])],
            "post_processor": _processor(description["post_processor"], new_ids),
            "padding": None,  # it names an id too, and each call of a tokenizer sets it anew
        }
    )


def _processor(step: dict[str, Any], new_ids: Mapping[int, int]) -> dict[str, Any]:
    """Renumbers the special tokens that are put around a text."""
    changes: dict[str, Any] = {role: [step[role][0], new_ids[step[role][1]]] for role in step.keys() & {"cls", "sep"}}
    if "special_tokens" in step:
        tokens = step["special_tokens"].items()
        changes["special_tokens"] = {name: one | {"ids": [new_ids[i] for i in one["ids"]]} for name, one in tokens}
    if "processors" in step:
        changes["processors"] = [_processor(inner, new_ids) for inner in step["processors"]]
    return step | changes


def framing_ids(step: dict[str, Any]) -> list[int]:
    """Returns every id that a post-processor names."""
    ids = [step[role][1] for role in step.keys() & {"cls", "sep"}]
    ids += [index for token in step.get("special_tokens", {}).values() for index in token["ids"]]
    return ids + [index for inner in step.get("processors", ()) for index in framing_ids(inner)]


def _merges(model: Model) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else list(merge) for merge in model.get("merges", ())]


def _merged(model: Model, pair: list[str]) -> str:
    return pair[0] + pair[1].removeprefix(model.get("continuing_subword_prefix") or "")
