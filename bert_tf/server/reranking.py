"""Parses Cohere's rerank request, and builds its reply."""

from collections.abc import Sequence
from typing import Any

from bert_tf import InputError
from bert_tf.server import fields
from bert_tf.server.fields import Body
from bert_tf.text.base import BaseTokenizer

_FIELDS = ("model", "query", "documents", "top_n", "return_documents", "rank_fields", "max_tokens_per_doc")
_MAX_RANK_FIELDS = 64


class Reranking:
    def __init__(self, body: Body, max_rows: int) -> None:
        fields.refuse_others(body, *_FIELDS)
        given = fields.items(body, "documents", max_rows)
        self._documents = [{"text": document} if isinstance(document, str) else document for document in given]
        names = _rank_fields(body)
        self.texts = [_text(document, names, index) for index, document in enumerate(self._documents)]
        if not self.texts:
            raise InputError("documents is empty. Send one text or more.")
        if absent := [name for name in names if not any(name in document for document in self._documents)]:
            raise InputError(f"rank_fields has {absent[0]!r:.60}, but no document has that field. Correct or drop it.")
        if not isinstance(body.get("query"), str):
            raise InputError("The body needs a 'query', which is a text.")
        self.query: str = body["query"]
        self._top_n, self._max_tokens = fields.count(body, "top_n"), fields.count(body, "max_tokens_per_doc")
        if not isinstance(returns := body.get("return_documents"), bool | None):
            raise InputError(f"return_documents is {returns!r:.60}. It must be true or false.")
        self._returns_documents = returns

    def cut_texts(self, tokenizer: BaseTokenizer) -> list[str]:
        return [_cut(text, self._max_tokens, tokenizer) for text in self.texts] if self._max_tokens else self.texts

    def reply(self, cut_texts: Sequence[str], scores: Sequence[float], cut_by_model: Sequence[bool]) -> Body:
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": self._documents[index]} if self._returns_documents else {})
            | ({"truncated": True} if cut_by_model[index] or cut_texts[index] != self.texts[index] else {})
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: self._top_n]
        ]
        return {"results": results}


def _rank_fields(body: Body) -> list[str]:
    if body.get("rank_fields") is None:
        return ["text"]
    names = fields.texts(fields.items(body, "rank_fields", _MAX_RANK_FIELDS), "rank_fields", "Send fields' names.")
    return list(dict.fromkeys(names))


def _text(document: Any, names: list[str], index: int) -> str:
    values = [document[name] for name in names if document.get(name) is not None] if isinstance(document, dict) else []
    if not values or not all(isinstance(value, str) for value in values):
        raise InputError(
            f"documents[{index}] is {document!r:.60}. Send texts, or objects that have text in {names!r:.60}. "
            "rank_fields names other fields."
        )
    return "\n".join(values)


def _cut(text: str, max_tokens: int, tokenizer: BaseTokenizer) -> str:
    offsets = tokenizer.ids_and_offsets(text)[1]
    if len(offsets) <= max_tokens:
        return text
    return text[: min(offsets[max_tokens - 1][1], offsets[max_tokens][0])]  # several tokens may share one character
