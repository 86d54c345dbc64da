"""`bert_tf.Tokenizer`."""

from typing import Self

from bert_tf import files
from bert_tf.checkpoints import finding
from bert_tf.text.tokenizer import WordPieceTokenizer


class Tokenizer(WordPieceTokenizer):
    """BERT's WordPiece tokenizer: `Tokenizer(vocab_file, do_lower_case=True)`, or `Tokenizer.from_pretrained(name)`."""

    @classmethod
    def from_pretrained(cls, name: files.PathLike) -> Self:
        """The tokenizer of a hub model, a model folder, a run folder or a Google checkpoint."""
        own = finding.find(name).require_tokenizer()
        return cls(own.vocabulary, own.do_lower_case, strip_accents=own.strip_accents, split_chinese=own.split_chinese)
