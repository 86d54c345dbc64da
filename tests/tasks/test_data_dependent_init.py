import dataclasses

import numpy as np
import pytest

from bert_tf.distribute.devices import choose
from bert_tf.modeling import encoder, modernbert
from bert_tf.runtime.model import Model
from bert_tf.tasks.pretraining.data_dependent_init import data_dependent_init
from bert_tf.tasks.pretraining.recipes import RECIPES
from tests import toys

WORDS = "encoder.embeddings.words"
# Words 5 to 14 take turns with words 15 to 24.
TEXTS = np.random.default_rng(0).integers(5, 15, (200, 20)) + np.arange(20) % 2 * 10


def started(recipe, texts=TEXTS, pairs=False, **shape):
    start = toys.start(**{"hidden_size": 128, "num_attention_heads": 2, "initializer_range": 0.02} | shape)
    start = dataclasses.replace(start, config=RECIPES[recipe].adapt_config(start.config))
    model = Model(toys.PRETRAINING.replace(next_sentence=pairs), start, choose(distribution_strategy="off"))
    for name, value in data_dependent_init(
        model.config, model.weights(), np.zeros(len(toys.VOCABULARY)), texts
    ).items():
        model.variables[name].assign(value)
    return model


@pytest.mark.parametrize(("recipe", "module"), [("fast", encoder), ("modernbert", modernbert)])
def test_the_first_blocks_heads_look_at_the_tokens_before_and_after(recipe, module, monkeypatch):
    model, scores, attend = started(recipe), [], encoder.masked_attention

    def watched(query, key, *others):
        scores.append(np.einsum("btnd,bsnd->nts", query, key))
        return attend(query, key, *others)

    monkeypatch.setattr(module, "masked_attention", watched)
    model.network.encoder(toys.inputs([30] * 20))
    for own, side in zip(scores[0], (-1, 1), strict=True):
        at = {offset: np.diagonal(own, offset).mean() for offset in range(-20, 21)}
        assert at[side] > at[-side] > max(score for offset, score in at.items() if abs(offset) > 3)


def test_before_any_training_a_pair_that_shares_words_looks_more_like_a_true_one():
    random = np.random.default_rng(1)
    model, words = started("fast", random.integers(5, 65, (200, 20)), True), random.permutation(range(5, 65))
    inputs = {"input_ids": np.array([[2, *words[:15], 3, *words[n : n + 15], 3] for n in (0, 8, 15)], "int32")}
    inputs["segment_ids"] = np.tile(np.arange(33) > 16, (3, 1)).astype("int32")
    all_shared, half, none = np.diff(model.network.serve(inputs)["next_sentence_logits"])[:, 0]
    assert all_shared + 0.2 < half < none - 0.2


def test_words_with_the_same_neighbours_start_alike():
    words = started("fast").weights()[WORDS]
    alike = np.corrcoef(words[5:25])
    assert alike[:10, :10].mean() > 0.4 and alike[:10, 10:].mean() < 0.1


@pytest.mark.parametrize("shape", [{"hidden_size": 3, "num_attention_heads": 3}, {"embedding_size": 8}])
def test_odd_shapes_and_hardly_any_text_give_finite_weights(shape):
    weights = started("fast", np.array([[2, 3, -1]]), True, **shape).weights()
    assert all(np.isfinite(value).all() for value in weights.values()) and weights[WORDS].std() > 0
