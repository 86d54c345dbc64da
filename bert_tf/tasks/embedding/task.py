"""The bare encoder, with no head: a vector for each text."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints import dense_modules
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.modeling.config import BertConfig, Layer
from bert_tf.tasks.base import RowFormat, Task, TaskT, from_settings
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, text_field
from bert_tf.text.base import BaseTokenizer

# Each pools one text's states [T, H], under its name in sentence-transformers. network.py does the same for batches.
POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, 1 + np.arange(len(states), dtype=np.float32)),
    "lasttoken": lambda states: states[-1],
}
# Each scores queries [Q, D] against documents [N, D], giving [Q, N]. Higher is nearer, so distances are negated.
SIMILARITIES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cosine": lambda queries, documents: _normalized(queries) @ _normalized(documents).T,
    "dot": lambda queries, documents: queries @ documents.T,
    "euclidean": lambda queries, documents: -np.stack([np.linalg.norm(documents - q, 2, 1) for q in queries]),
    "manhattan": lambda queries, documents: -np.stack([np.linalg.norm(documents - q, 1, 1) for q in queries]),
}
_ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}  # each role's prompt names


class Embedding(Task):
    name = "embedding"
    network_class = "bert_tf.tasks.embedding.network:EmbeddingNetwork"
    standard_head = StandardHead("Model")
    row_format = RowFormat(label_fields=(), can_predict=False)

    pooling: str = "mean"  # of the last block's states, [CLS] and [SEP] included; "cls+mean" concatenates two
    dense_sizes: tuple[int, ...] = ()  # the Dense and LayerNorm layers after pooling; see `dense_modules`
    dense_activations: tuple[str, ...] = ()
    dimensions: int = 0  # how many of the vector's first numbers are kept, as for a Matryoshka model; 0 keeps all
    normalize: bool = False  # to length 1, as the last step
    normalize_uncut: bool = False  # before `dimensions` cuts, which is how sentence-transformers' truncate_dim works
    lower_case: bool = False  # applied before the tokenizer, even a cased one
    prompt: str = ""  # put before each text
    prompt_names: tuple[str, ...] = ()  # the names of the `prompts` that come with the model
    prompts: tuple[str, ...] = ()
    pools_prompt: bool = True  # False if pooling should skip the prompt's tokens, which bert-tf cannot do
    similarity: str = "cosine"
    query_length: int = 0  # the most tokens in a query; 0 means `max_seq_length`
    document_length: int = 0
    unsupported: str = ""  # names any module of the model that bert-tf cannot run
    has_pooler: bool = False
    layers: tuple[Layer, ...] = ()  # if given, their states are concatenated in place of the last block's

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pooling(self.pooling)
        if self.similarity not in SIMILARITIES:
            raise InputError(f"similarity is {self.similarity!r}. It must be one of {', '.join(SIMILARITIES)}.")
        if self.dimensions < 0:
            raise InputError(f"dimensions is {self.dimensions}. It must be a whole number above 0.")
        dense_modules.check(self.dense_sizes, self.dense_activations)
        if len(self.prompts) != len(self.prompt_names):
            raise InputError("The model's prompts are damaged. Copy or download it again.")

    def settings(self) -> dict[str, Any]:
        extra = "+dense" if self.dense_sizes else "+prompt" if self.prompt else ""
        extra += "+layer_norm" * (dense_modules.LAYER_NORM in self.dense_activations)
        return super().settings() | {"task": self.name + extra + "+dimensions" * bool(self.dimensions)}

    def with_pooling(self, pooling: str | None) -> Self:
        """Returns the task with another pooling. None keeps the model's, and raises if bert-tf cannot run that."""
        if pooling is None and self.unsupported:
            raise InputError(
                f"This model's vectors need {self.unsupported}, which bert-tf cannot run. Use sentence-transformers, "
                "or name a pooling to get other vectors, from the encoder alone."
            )
        return self if pooling is None else self.of_encoder().replace(pooling=pooling, unsupported="")

    def of_encoder(self) -> Self:
        """Drops the Dense layers, the cut and the prompt, which suit only the pooling that they were trained on."""
        if not (self.has_projection or self.prompt):
            return self
        plain = self.replace(dense_sizes=(), dense_activations=(), dimensions=0, prompt="")
        return plain.replace(normalize=False, normalize_uncut=False)

    @property
    def has_projection(self) -> bool:
        """Whether the pooled states go through Dense layers or a cut."""
        return bool(self.dense_sizes or self.dimensions)

    def with_dimensions(self, dimensions: int | None, config: BertConfig) -> Self:
        """The cut vectors are normalized, unless the model's similarity depends on lengths that it leaves free."""
        if dimensions is None:
            return self
        if not 0 < dimensions <= (size := self.size(config)):
            raise InputError(
                f"dimensions is {dimensions}, but this model's vectors have {size} numbers. Choose from 1 to {size}."
            )
        if dimensions == size and not self.dimensions:
            return self
        normalize = self.normalize or self.normalize_uncut or self.similarity == "cosine"
        return self.replace(dimensions=dimensions, normalize=normalize, normalize_uncut=False)

    def cut(self, vectors: np.ndarray) -> np.ndarray:
        """Turns the same model's longer vectors [N, D] into this task's, so that one network serves every size."""
        if not self.dimensions:
            return vectors
        kept = vectors[:, : self.dimensions]
        return _normalized(kept) if self.normalize else kept

    def with_prompt(self, prompt: str | None, name: str | None) -> Self:
        """Sets the prompt by text or by name, or keeps the default. A query or document prompt also sets the length."""
        offered = dict(zip(self.prompt_names, self.prompts, strict=True))
        if name is not None and prompt is not None:
            raise InputError("prompt and prompt_name both give the prompt. Drop one.")
        if name is not None and name not in offered:
            choices = f"Choose from {', '.join(offered)}, or give" if offered else "Give"
            raise InputError(f"This model has no prompt named {name!r}. {choices} the prompt's text as prompt.")
        chosen = offered[name] if name is not None else self.prompt if prompt is None else prompt
        if not isinstance(chosen, str):
            raise InputError(f"prompt is {chosen!r}. It must be a text.")
        if chosen and not self.pools_prompt:
            raise InputError("This model leaves a prompt out of its pooling, which bert-tf cannot do. Drop the prompt.")
        role = next((role for role, names in _ROLES.items() if name in names), None)
        return self.replace(prompt=chosen, max_seq_length=self._length(role))

    def for_role(self, role: Literal["query", "document"]) -> Self:
        """Sets the prompt and length as sentence-transformers' `encode_query` or `encode_document` does.

        A role without a prompt gets none, not the default one.
        """
        name = next((name for name in _ROLES[role] if name in self.prompt_names), None)
        return self.with_prompt(None if name else "", name).replace(max_seq_length=self._length(role))

    def _length(self, role: str | None) -> int:
        limit = {"query": self.query_length, "document": self.document_length}.get(role or "")
        return min(limit or self.max_seq_length, self.max_seq_length)

    def similarities(self, queries: np.ndarray, documents: np.ndarray) -> np.ndarray:
        return SIMILARITIES[self.similarity](queries, documents)

    def pooled_size(self, config: BertConfig) -> int:
        return config.hidden_size * len(self.pooling.split("+")) * max(1, len(self.layers))

    def size(self, config: BertConfig) -> int:
        if config.is_causal and "cls" in self.pooling.split("+"):
            raise InputError("In a left-to-right model, [CLS] has seen nothing of the text. Pool by lasttoken or mean.")
        uncut = self.dense_sizes[-1] if self.dense_sizes else self.pooled_size(config)
        return min(self.dimensions or uncut, uncut)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        if self.prompt:
            texts = (text_field(row, "text", number) for number, row in enumerate(rows, first_number))
            rows = [row | {"text": self.prompt + text} for row, text in zip(rows, texts, strict=True)]
        if self.lower_case:
            rows = [{name: v.lower() if isinstance(v, str) else v for name, v in row.items()} for row in rows]
        return encode_texts(rows, tokenizer, self.max_seq_length, None, first_number)

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        if self.layers:
            raise InputError("An export gives only its last block's vectors. Name the model that it was made from.")
        if ("embedding" if self.dense_sizes else "sequence_output") not in outputs:
            raise InputError("This export gives its head's answers, but no vectors. Export with --encoder_only.")
        if self.dense_sizes:
            return {"embedding": self.cut(outputs["embedding"])}
        texts = (states[:length] for states, length in zip(outputs["sequence_output"], examples.lengths, strict=True))
        vectors = np.stack([np.hstack([POOLINGS[mode](text) for mode in self.pooling.split("+")]) for text in texts])
        return {"embedding": self.cut(_normalized(vectors) if self.normalize or self.normalize_uncut else vectors)}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if self.unsupported:
            raise InputError(
                f"This model needs {self.unsupported}, which bert-tf cannot run. Use sentence-transformers."
            )
        raise InputError(
            "This model has no trained head that bert-tf can predict with. Fine-tune it first, "
            "or take its vectors with `embed` or `bert-tf features`."
        )


class TokenStates(Embedding):
    """Gives each token's hidden states at `layers`, without pooling. It is never stored."""

    network_class = "bert_tf.tasks.embedding.network:TokenStatesNetwork"


class HeadInputs(Embedding):
    """Gives the inputs that a linear probe tries: the mean state, and a pooler on [CLS] or on it. Never stored."""

    network_class = "bert_tf.tasks.embedding.network:HeadInputsNetwork"


class KeepsVectors(Task):
    """A task that trains the encoder of a sentence-transformers model, and passes on how that model makes vectors.

    They are stored beside the task's settings, under the names that an embedding model gives them.
    """

    vectors: Embedding | None = None

    def settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in super().settings().items() if name != "vectors"}
        if not self.vectors:
            return settings
        kept = self.vectors.settings()
        return kept | settings | {"task": settings["task"] + "+vectors" + kept["task"].removeprefix(Embedding.name)}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        task = super().from_checkpoint(checkpoint)
        return task and task.with_vectors_of(checkpoint)

    def with_vectors_of(self, checkpoint: Checkpoint) -> Self:
        """Takes the model's pooling, Dense layers, normalization, prompts and length, if it has ones that we run."""
        if "pooling" not in checkpoint.settings or checkpoint.settings.get("unsupported"):
            return self
        vectors = from_settings(Embedding, checkpoint.settings).replace(has_pooler=False)
        return self.replace(vectors=vectors, max_seq_length=vectors.max_seq_length)


def check_pooling(pooling: str) -> None:
    if not set(str(pooling).split("+")) <= set(POOLINGS):
        raise InputError(f"pooling is {pooling!r}. It must be one of {', '.join(POOLINGS)}.")


def _normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def embedding_of(task: Task) -> Embedding:
    if isinstance(task, Embedding):
        return task
    kept = task.vectors if isinstance(task, KeepsVectors) else None
    return (kept or Embedding()).replace(max_seq_length=task.max_seq_length)


def shortened(task: TaskT, dimensions: int | None, config: BertConfig) -> TaskT:
    """Applies `dimensions` to any model's task. One that gives no vectors refuses it."""
    if isinstance(task, Embedding):
        return task.with_dimensions(dimensions, config)
    if dimensions is not None:
        raise InputError(
            f"dimensions shortens a text's vector, but this model's task is {task.name}. Drop it or, to export the "
            "model's vectors, add --encoder_only."
        )
    return task
