"""The model card: a README.md with the Hugging Face hub's metadata, made from what bert_tf.json stores.

Its last line has a checksum of the rest. A card that no longer fits it is the user's, and is left alone.
"""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from bert_tf import files, log
from bert_tf.checkpoints import hub
from bert_tf.checkpoints.checkpoint import Checkpoint

NAME = "README.md"
# Keys of bert_tf.json:
BASE_MODEL = "base_model"  # the hub id of the model that training started from
SCORES = "scores"  # {"results": as in eval_results.txt, "caveats": sentences}

_SEAL = b"<!-- bert-tf wrote this card, and replaces it only if it is unedited. Checksum: %08x -->\n"
_SETS = {"eval_": "validation", "test_": "test"}  # by the prefix of their results
_NOT_SCORES = re.compile(r"_(low|high|baseline|before)(_mismatched)?$")
_FUNCTIONS = {"": "none", "identity": "none", "sigmoid": "sigmoid"}  # a regression's activations, in transformers

Settings = Mapping[str, Any]


class Usage(NamedTuple):
    """What a card needs to know of the task. The default is for a model that only gives vectors."""

    pipeline_tag: str = "feature-extraction"
    example: Mapping[str, Any] | None = None  # a row to predict for


def base_model(origin: Checkpoint) -> str | None:
    """Returns the hub id that a model came from, directly or through earlier runs. It is never a path."""
    source, _, commit = (origin.source or "").partition("@")
    name = source if commit and hub.is_hub_name(source) else origin.settings.get(BASE_MODEL)
    return name if isinstance(name, str) and hub.is_hub_name(name) else None


def own_card(folder: str) -> list[str]:
    """Returns the card's name, if bert-tf may replace or remove it, and otherwise nothing."""
    return [NAME] if _is_ours(folder) else []


def _is_ours(folder: str) -> bool:
    """Whether the folder has a card that bert-tf wrote, and that nobody has edited."""
    path = files.join(folder, NAME)
    if not files.exists(path) or files.is_folder(path) or files.is_special(path) or os.path.islink(path):
        return False
    try:
        content = files.read_bytes(path)
    except (OSError, ValueError):  # a file that we may not read is not ours
        return False
    return content == _sealed(content[: -len(_SEAL % 0)])


def keeps_users(folder: str) -> bool:
    """Whether the folder has the user's own README.md, which takes the card's place. If so, it logs that."""
    path = files.join(folder, NAME)
    if is_users := (files.exists(path) or os.path.islink(path)) and not _is_ours(folder):
        log.info(f"{path} is yours, so it stays as it is. Check that it still describes the model.")
    return is_users


def write(folder: str, card: str) -> None:
    with files.writing(files.join(folder, NAME)) as stream:
        stream.write(_sealed(files.encode(card)))


def _sealed(content: bytes) -> bytes:
    return content + _SEAL % zlib.crc32(content)


def with_caveat(settings: Settings, caveat: str) -> dict[str, Any]:
    """Adds a sentence under the scores, if there are any."""
    if not (scores := settings.get(SCORES)):
        return dict(settings)
    return {**settings, SCORES: scores | {"caveats": [*scores.get("caveats", ()), caveat]}}


def text(settings: Settings, usage: Usage, config: Mapping[str, Any] | None) -> str:
    """`config` is the content of config.json, or None for an ONNX export, which has none."""
    task, base = str(settings.get("task", "")).partition("+")[0], settings.get(BASE_MODEL)
    is_encoder = usage.pipeline_tag in ("feature-extraction", "fill-mask")
    title = "A text encoder" if is_encoder else f"A model for {usage.pipeline_tag.replace('-', ' ')}"
    library, their_code = _other_library(settings, usage, config)
    metadata = {
        "library_name": library,
        "pipeline_tag": usage.pipeline_tag,
        "tags": ["bert-tf", *(["onnx"] if config is None else [])],
        "base_model": base,
        "model-index": _model_index(settings, usage, title),
    }
    kind = "ONNX export" if config is None else "model"
    origin = f", starting from [{_escaped(base)}](https://huggingface.co/{base})" if base else ""
    paragraphs = [
        f"---\n{yaml.safe_dump({k: v for k, v in metadata.items() if v}, sort_keys=False, allow_unicode=True)}---",
        f"# {title}",
        f"This {kind} was made with bert-tf{origin}. Its task there is `{task}`.",
        *_usage(settings, usage, library, their_code),
        *_labels(settings),
        *_scores(settings),
    ]
    return "\n\n".join(paragraphs) + "\n\n"


def _usage(settings: Settings, usage: Usage, library: str, their_code: str) -> Iterator[str]:
    yield "## How to use it"
    yield 'Run the code in this folder, or put the folder\'s path in place of `"."`.'
    if "vocabulary" not in settings:
        yield "The model has no vocabulary, so it takes token ids."
        yield _python('import bert_tf\n\nencoder = bert_tf.BertEncoder.from_pretrained(".")')
        return
    pooling = ', pooling="mean"' if settings.get("unsupported") else ""
    role = ', prompt_name="query"' if _has_query_prompt(settings) else ""
    call = f'embed(["The film was wonderful."]{pooling}{role})'
    example = None if "pooling" in settings else usage.example  # a masked LM may have kept a pooling, for its vectors
    call = f"predict([{json.dumps(example)}])" if example else call
    yield _python(f'import bert_tf\n\nmodel = bert_tf.load(".")\nanswers = model.{call}')
    if their_code:
        yield f"{library} gives the same {'scores' if example else 'vectors'}:"
        yield _python(their_code)
    if role and not example:
        names = _escaped(", ".join(settings["prompt_names"]))
        yield f"That embeds a query. Give each text the prompt of its role. The prompts' names are {names}."
    if settings.get("target_precision"):
        yield (
            f"The model was set to answer with a precision of {settings['target_precision']}, and gives `label: null` "
            "when it is unsure. Only bert-tf and its exports hold back unsure answers. Other libraries always answer."
        )


def _has_query_prompt(settings: Settings) -> bool:
    return "query" in settings.get("prompt_names", ()) and any(settings["prompts"])


def _other_library(settings: Settings, usage: Usage, config: Mapping[str, Any] | None) -> tuple[str, str]:
    """Returns a library that gives the model's own answers, and code for it. Failing that, it is bert-tf, and ""."""
    if config is None or config["model_type"] == "bert_tf" or "vocabulary" not in settings:
        return "bert-tf", ""
    if "pooling" in settings and not (settings.get("unsupported") or settings.get("layers")):
        method = "encode_query" if _has_query_prompt(settings) else "encode"
        return "sentence-transformers", (
            'from sentence_transformers import SentenceTransformer\n\nmodel = SentenceTransformer(".")\n'
            f'answers = model.{method}(["The film was wonderful."])'
        )
    row = usage.example or {}
    if settings.get("head_pooling") and "text_pair" in row and settings.get("long_text") != "windows":
        return "sentence-transformers", (
            'from sentence_transformers import CrossEncoder\n\nmodel = CrossEncoder(".")\n'
            f"answers = model.predict([{json.dumps([row['text'], row['text_pair']])}])"
        )
    # transformers' other pipelines split and decode text in their own ways, and none reads a text in windows.
    is_classifier = config["architectures"][0].endswith("ForSequenceClassification")
    function = _FUNCTIONS.get(settings.get("activation") or "")
    if not (is_classifier and usage.example and function) or settings.get("long_text") == "windows":
        return "bert-tf", ""
    given = row if "text_pair" in row else row["text"]
    more = f', function_to_apply="{function}"' if config.get("problem_type") == "regression" else ""
    return "transformers", (
        'from transformers import pipeline\n\nmodel = pipeline("text-classification", ".")\n'
        f"answers = model([{json.dumps(given)}], top_k=None, truncation=True{more})"
    )


def _labels(settings: Settings) -> Iterator[str]:
    """As JSON strings in a code block, no label can break a line, end the block or become markup."""
    if labels := settings.get("labels") or settings.get("target_names"):
        yield "## Labels"
        yield f"```json\n{json.dumps(list(labels), ensure_ascii=False, indent=2)}\n```"


def _results(settings: Settings, prefix: str) -> dict[str, float]:
    results = settings.get(SCORES, {}).get("results", {})
    own = (name for name in results if name.startswith(prefix) and not _NOT_SCORES.search(name))
    return {name.removeprefix(prefix): results[name] for name in own}


def _model_index(settings: Settings, usage: Usage, title: str) -> list[dict[str, Any]]:
    """The hub requires a data set's type and name. The user's data stays unnamed."""
    results = [
        {
            "task": {"type": usage.pipeline_tag},
            "dataset": {"type": "unknown", "name": "The author's own data", "split": split},
            "metrics": [{"type": name, "value": round(value, 4)} for name, value in scores.items()],
        }
        for prefix, split in _SETS.items()
        if (scores := _results(settings, prefix))
    ]
    return [{"name": title, "results": results}] if results else []


def _scores(settings: Settings) -> Iterator[str]:
    if SCORES not in settings:
        return
    results, lines = (
        settings[SCORES].get("results", {}),
        ["| Rows | Metric | Score | 95% interval |", "|---|---|---|---|"],
    )
    for prefix, split in _SETS.items():
        for name, value in _results(settings, prefix).items():
            low, high = (results.get(f"{prefix}{name}_{end}") for end in ("low", "high"))
            interval = "" if low is None or high is None else f"{low:.4f} to {high:.4f}"
            lines.append(f"| {split} | {_escaped(name)} | {value:.4f} | {interval} |")
    yield "## Scores"
    yield "\n".join(lines)
    yield from map(_escaped, settings[SCORES].get("caveats", ()))


def _escaped(words: str) -> str:
    """Returns one line of Markdown that shows `words` as they are. An underscore inside a word is no markup."""
    return re.sub(r"[\\`*\[\]<>&|~$#:@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(words.split()))


def _python(code: str) -> str:
    return f"```python\n{code}\nprint({code.splitlines()[-1].partition(' =')[0]})\n```"
