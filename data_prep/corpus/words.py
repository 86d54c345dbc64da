"""Finds the words of Chinese text, for whole-word masking.

BERT makes each ideograph a token with no ## to mark it, so the ids alone do not say where a word ends.
"""

import importlib.metadata
import re
from collections.abc import Iterable

import numpy as np

from bert_tf import InputError, log
from bert_tf.data.records.settings import SEGMENTERS
from bert_tf.text.base import BaseTokenizer

_IDEOGRAPH = "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]"
_RUN, _GAP = re.compile(f"{_IDEOGRAPH}+"), re.compile(f"{_IDEOGRAPH}[ \t\u3000]+(?={_IDEOGRAPH})")
_CHINESE_SHARE = 0.01  # of a shard's characters. English that quotes a name now and then has far fewer ideographs.
# Of neighbouring ideographs, about half have a space between them in segmented text, and next to none otherwise.
_SEGMENTED_SHARE, _SPELLED_OUT_SHARE = 1 / 3, 0.95


def choose_segmenter(texts: Iterable[str], given: str | None) -> str | None:
    """Returns the given segmenter, or else the one that suits the texts, or None if none is Chinese."""
    strays, spacings = 0, []
    for text in texts:
        runs = _RUN.findall(text)
        ideographs = sum(map(len, runs))
        if ideographs <= _CHINESE_SHARE * len(text):
            strays += ideographs
            continue
        gaps = len(_GAP.findall(text))
        spacings.append(gaps / max(1, gaps + ideographs - len(runs)))
        if spacings[-1] < _SEGMENTED_SHARE:  # jieba is needed, and it respects any spaces in the rest
            break
    if not spacings and not given:
        if strays:
            log.info(f"The text's few Chinese characters ({strays:,}) are masked singly. --segmenter=jieba joins them.")
        return None

    suitable = "spaces" if spacings and min(spacings) >= _SEGMENTED_SHARE else "jieba"
    segmenter = given or suitable
    log.info(f"{'Using' if given else 'Detected'} --segmenter={segmenter} for Chinese ({SEGMENTERS[segmenter]}).")
    if spacings and min(spacings) > _SPELLED_OUT_SHARE:
        raise InputError(
            "There is a space after nearly every Chinese character, so the text has no longer words to mask whole. "
            "Remove the spaces, or drop --do_whole_word_mask."
        )
    if spacings and (segmenter, suitable) == ("spaces", "jieba"):
        raise InputError(
            "Some of the Chinese text has few spaces, so with --segmenter=spaces whole clauses count as words. "
            "Drop --segmenter."
        )
    return segmenter


def segmenter_version(segmenter: str | None) -> str | None:
    """Another version's dictionary may give other words, and so other records."""
    return f"rjieba {importlib.metadata.version('rjieba')}" if segmenter == "jieba" else None


def continues_chinese_word(sentences: list[str], tokenizer: BaseTokenizer, segmenter: str) -> np.ndarray:
    """Returns, for each token, whether it is in the same Chinese word as the token before it.

    Latin letters and digits can be part of such a word, as in T恤. Punctuation cannot. English is left to WordPiece.
    """
    text = "\n".join(sentences)
    ideographs = set("".join(_RUN.findall(text)))
    if not ideographs:
        return np.zeros(sum(map(len, tokenizer.batch_ids(sentences))), bool)
    starts = tokenizer.token_starts(sentences)
    word = np.cumsum([len(word) for word in _split(text, segmenter)]).searchsorted(starts, "right")  # of each token
    is_ideograph = np.array([text[start] in ideographs for start in starts])
    is_letter = is_ideograph | [text[start].isalnum() for start in starts]
    joined = (word[1:] == word[:-1]) & (is_ideograph[1:] | is_ideograph[:-1]) & is_letter[1:] & is_letter[:-1]
    return np.r_[False, joined]


def _split(text: str, segmenter: str) -> list[str]:
    if segmenter == "spaces":
        return re.split(r"(\s)", text)
    import rjieba  # this loads its dictionary: 0.3 s and 33 MB in each worker

    return rjieba.cut(text)
