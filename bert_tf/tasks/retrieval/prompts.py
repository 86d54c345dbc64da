"""Decides the prompt of each text, so that training, evaluation and use agree."""

from typing import TypeVar

from bert_tf.tasks.base import Settings
from bert_tf.tasks.embedding.task import Embedding

EmbeddingT = TypeVar("EmbeddingT", bound=Embedding)


def sides(task: EmbeddingT, symmetric: bool) -> tuple[EmbeddingT, EmbeddingT]:
    """Returns the tasks that encode a row's first text and its other texts.

    Texts that are compared with their like get the default prompt. If there is none, but the model has a prompt for
    both roles, and so expects one on every text, they get the query's, as E5's authors advise.
    """
    if symmetric and task.prompt:
        return task, task
    query, document = task.for_role("query"), task.for_role("document")
    if symmetric:
        both = task.replace(prompt=query.prompt if document.prompt else "")
        return both, both
    if not (query.prompt or document.prompt):  # a model whose only prompt is its default one
        return query.replace(prompt=task.prompt), document.replace(prompt=task.prompt)
    return query, document


def with_given(task: EmbeddingT, given: Settings, symmetric: bool) -> EmbeddingT:
    """Applies the options query_prompt and document_prompt. Symmetric rows take the query's for both their texts."""
    query, document = given.get("query_prompt"), given.get("document_prompt")
    task = _with_roles(task, query, document)
    sets_default = query is not None and (symmetric or query == document == "")
    return task.with_prompt(query, None) if sets_default else task


def for_training(task: EmbeddingT, given: Settings, symmetric: bool) -> EmbeddingT:
    """Stores the prompts that training will use, where `embed`, `encode_query` and `encode_document` look for them."""
    task = with_given(task, given, symmetric)
    if symmetric:
        return task.replace(prompt=sides(task, symmetric)[0].prompt)
    return _with_roles(task, *(side.prompt for side in sides(task, symmetric)))


def _with_roles(task: EmbeddingT, query: str | None, document: str | None) -> EmbeddingT:
    """Stores the prompts under sentence-transformers' names. None keeps the model's."""
    old = dict(zip(task.prompt_names, task.prompts, strict=True))
    names = {"query": query, "document": document} | {name: document for name in old if name in ("passage", "corpus")}
    new = old | {name: prompt for name, prompt in names.items() if prompt is not None}
    if not (old or any(new.values())):
        return task
    default = next((new[name] for name, prompt in old.items() if prompt and prompt == task.prompt), task.prompt)
    return task.replace(prompt=default, prompt_names=tuple(new), prompts=tuple(new.values()))
