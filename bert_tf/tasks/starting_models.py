"""The pretrained models that `--auto` starts from, by language. docs/reference/auto.md gives the reasons."""

from bert_tf.text.language import CHINESE, ENGLISH, OTHER

_MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_CHINESE_BERT = "google-bert/bert-base-chinese"

GENERAL = {ENGLISH: "FacebookAI/roberta-base", CHINESE: _CHINESE_BERT, OTHER: "FacebookAI/xlm-roberta-base"}
FOR_VECTORS = {
    ENGLISH: "sentence-transformers/all-MiniLM-L6-v2",
    CHINESE: _MULTILINGUAL_MINILM,
    OTHER: _MULTILINGUAL_MINILM,
}
FOR_SINGLE_TEXTS = FOR_VECTORS | {CHINESE: _CHINESE_BERT}
# Cased, since capitals mark names. WordPiece, since it splits a word the same way in a list of words and in raw text.
FOR_TAGS = {
    ENGLISH: "google-bert/bert-base-cased",
    CHINESE: _CHINESE_BERT,
    OTHER: "google-bert/bert-base-multilingual-cased",
}
SMALLEST = FOR_VECTORS | {ENGLISH: "google/bert_uncased_L-2_H-128_A-2"}
