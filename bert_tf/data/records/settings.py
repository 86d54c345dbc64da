"""The options of `prepare` that decide what the pretraining records hold. The manifest stores them."""

from bert_tf.options import Options, option
from bert_tf.tasks.pretraining.recipes import RECIPES, Pairs

SEGMENTERS = {"jieba": "jieba's dictionary finds the words", "spaces": "the text has spaces between its words"}
_SEGMENTERS = "; ".join(f"{name}: {how}" for name, how in SEGMENTERS.items())
_SEGMENTER_HELP = f"Finds Chinese words for --do_whole_word_mask. Detected if not given. {_SEGMENTERS}."


class RecordSettings(Options):
    recipe: str = option("bert", "The objective to make records for.", choices=tuple(RECIPES))
    max_seq_length: int = option(128, "Tokens in a record, with [CLS] and [SEP].", at_least=5)
    max_predictions_per_seq: int = option(
        20, "The most masks in a record. By default, 20 or what --masked_lm_prob needs.", at_least=1, inferred=True
    )
    masked_lm_prob: float = option(0.15, "The fraction of tokens to predict.", at_least=0, at_most=1)
    short_seq_prob: float = option(0.1, "How often to aim for a shorter record.", at_least=0, at_most=1)
    do_whole_word_mask: bool = option(False, "Predict all the pieces of a word or none.")
    segmenter: str | None = option(None, _SEGMENTER_HELP, choices=tuple(SEGMENTERS))  # None: a character is a word
    next_sentence: bool = option(True, "Make next-sentence pairs. By default, only if the text suits them.")
    dupe_factor: int = option(10, "Passes over the text, each with new masks and pairs.", at_least=1)
    random_seed: int = option(12345, "Decides the masks, the pairs and the order.")

    @property
    def pairs(self) -> Pairs:
        return RECIPES[self.recipe].pairs if self.next_sentence else None
