"""Turns each route's body into work for the model, and the predictions into a reply. HTTP is in app.py."""

import base64
import functools
import time
from collections.abc import Callable

import numpy as np

from bert_tf import InputError
from bert_tf.data.datasets.readers import reader_for
from bert_tf.runtime.runner import Runner
from bert_tf.server import fields
from bert_tf.server.batcher import Plan, Work
from bert_tf.server.fields import Body
from bert_tf.server.options import MASKS_OR_CHOICES
from bert_tf.server.reranking import Reranking
from bert_tf.server.token_limit import TokenLimit, TooLarge
from bert_tf.tasks.embedding.task import Embedding, embedding_of
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.supervised import SupervisedTask


class Routes:
    """Each route checks what it can without tokenizing, and returns a `Plan` for the rest."""

    def __init__(self, model: Runner, name: str, max_rows: int) -> None:
        self._model, self._name, self._max_rows = model, name, max_rows
        self._token_limit, self._started = TokenLimit(model, max_rows), int(time.time())

    def model_entry(self) -> Body:
        """Returns the model's entry in OpenAI's /v1/models."""
        return {"id": self._name, "object": "model", "created": self._started, "owned_by": "bert-tf"}

    def sample(self) -> tuple[str, Body]:
        """A request of the kind that the model is for."""
        if row := self._model.task.row_format.sample:
            return "/predict", {"inputs": [row]}
        documents = ["Reset it under Settings.", "Delivery takes two days.", "密码可以在设置里修改。"]
        return "/rerank", {"query": "How do I change my password?", "documents": documents}

    def trial(self) -> Plan:
        """Work that any sound model can do."""
        row = self._model.task.row_format.sample
        return self._predictions([row]) if row else self.embeddings({"input": "A text."})

    def predict(self, body: Body) -> Plan | None:
        """None if there are no rows."""
        task = self._model.task
        if not task.row_format.sample:
            raise InputError("This model has no trained head to predict with. Ask /v1/embeddings or /rerank.")
        fields.refuse_others(body, "inputs")
        given = fields.items(body, "inputs", self._max_rows)
        reader = reader_for(task)
        rows = [reader.as_row(row, number) for number, row in enumerate(given, 1)]
        counts = list(map(task.row_format.count_sequences, rows))
        if max(counts, default=0) > MASKS_OR_CHOICES or sum(counts) > self._max_rows:
            raise TooLarge(
                f"Each mask or choice counts as a row. A request may have {self._max_rows:,}, and one text "
                f"{MASKS_OR_CHOICES}. Send fewer."
            )
        return self._predictions(rows) if rows else None

    def embeddings(self, body: Body) -> Plan:
        fields.refuse_others(body, "input", "model", "user", "encoding_format", "dimensions", "prompt_name")
        given = [body["input"]] if isinstance(body.get("input"), str) else fields.items(body, "input", self._max_rows)
        fix = "Send text, not token ids; in LangChain, set check_embedding_ctx_length=False."
        texts = fields.texts(given, "input", fix)
        if not isinstance(prompt_name := body.get("prompt_name"), str | None):
            raise InputError("prompt_name must be a text.")
        model = self._encoder
        task = embedding_of(model.task).with_prompt(None, prompt_name)
        task = task.with_dimensions(fields.count(body, "dimensions"), model.config)
        if (encoding := body.get("encoding_format") or "float") not in ("float", "base64"):
            raise InputError(f"encoding_format is {encoding!r:.60}. It must be float or base64.")

        def item(index: int, vector: np.ndarray, cut: bool) -> Body:
            data = vector.tolist() if encoding == "float" else base64.b64encode(vector.astype("<f4").tobytes()).decode()
            return {"object": "embedding", "index": index, "embedding": data, **({"truncated": True} if cut else {})}

        def reply(examples: Examples, predictions: Arrays) -> Body:
            data = list(map(item, range(len(texts)), task.cut(predictions["embedding"]), examples.metadata))
            usage = dict.fromkeys(("prompt_tokens", "total_tokens"), int(examples.lengths.sum()))
            return {"object": "list", "data": data, "model": self._name, "usage": usage}

        def tokenize() -> Work:
            examples = task.featurize([{"text": text} for text in texts], model.tokenizer)
            return Work(model, examples, functools.partial(reply, examples))

        return Plan(tokenize, sum(map(len, texts)))

    def rerank(self, body: Body) -> Plan:
        request, task = Reranking(body, self._max_rows), self._model.task
        characters = len(request.query) * len(request.texts) + sum(map(len, request.texts))
        if task.relevance:
            return Plan(functools.partial(self._by_head, request, task.relevance), characters)
        if task.row_format.sample and isinstance(task, SupervisedTask):  # fine-tuned, and not to give vectors
            raise InputError(
                "This model cannot rank. That takes vectors, or a pair's score or yes and no. Ask /predict."
            )
        return Plan(functools.partial(self._by_vectors, request), characters)

    @functools.cached_property
    def _encoder(self) -> Runner:
        return self._model.with_task(embedding_of(self._model.task).with_pooling(None))

    def _predictions(self, rows: list[Row]) -> Plan:
        return Plan(functools.partial(self._answered, rows, list), self._token_limit.characters(rows))

    def _answered(self, rows: list[Row], reply: Callable[[list[Row]], object]) -> Work:
        examples = self._token_limit.featurize(rows)
        return Work(self._model, examples, lambda predictions: reply(self._model.answers(rows, examples, predictions)))

    def _by_head(self, request: Reranking, relevance: Callable[[Row], float]) -> Work:
        texts = request.cut_texts(self._model.tokenizer)

        def reply(answers: list[Row]) -> Body:
            return request.reply(texts, list(map(relevance, answers)), ["truncated" in answer for answer in answers])

        return self._answered([{"text": request.query, "text_pair": text} for text in texts], reply)

    def _by_vectors(self, request: Reranking) -> Work:
        model, task = self._encoder, embedding_of(self._encoder.task)
        texts = request.cut_texts(model.tokenizer)
        query = task.for_role("query").featurize([{"text": request.query}], model.tokenizer)
        rows = [{"text": text} for text in texts]
        documents = task.for_role("document").featurize(rows, model.tokenizer)

        def reply(predictions: Arrays) -> Body:
            scores = _vector_relevance(task, predictions["embedding"])
            return request.reply(texts, scores.tolist(), [query.metadata[0] or cut for cut in documents.metadata])

        return Work(model, Examples.joined([query, documents]), reply)


def _vector_relevance(task: Embedding, vectors: np.ndarray) -> np.ndarray:
    """Maps the similarity of the query (row 0) to each document into [0, 1], keeping the order."""
    scores = task.similarities(vectors[:1], vectors[1:])[0].astype(float)
    bounded = scores if task.similarity == "cosine" else scores / (1 + np.abs(scores))
    return np.clip((1 + bounded) / 2, 0, 1)
