"""Fine-tunes BERT to tag words, with named entities or parts of speech, and writes and scores its tags.

bert-tf tag --init_checkpoint=google-bert/bert-base-cased --train_file=eng.train --dev_file=eng.testa \\
    --test_file=eng.testb --output_dir=run
"""

import sys
from pathlib import Path

if not __package__:  # run by path: make the checkout importable
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from absl import flags

from bert_tf import files
from bert_tf.errors import InputError
from bert_tf.progress import log
from bert_tf.tasks.tagging import tag_schemes, tag_words
from data_prep import command
from data_prep.datasets import tagged
from data_prep.tables.columns import Columns
from run_scripts import fine_tuning, shared_flags


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_flags(values, "CoNLL's columns, CoNLL-U or JSON Lines")
    shared_flags.define_knowledge(values)
    flags.DEFINE_string("text_column", None, "The words: a number from 1, or a name. By default, the first.", values)
    flags.DEFINE_string("label_column", None, "The tags. By default, the last column, or CoNLL-U's upos.", values)
    flags.DEFINE_bool("document_context", False, "Fill each example with the sentences around it.", values)
    flags.DEFINE_bool("by_character", None, "Tag raw text by character. By default, if the training data is.", values)
    flags.DEFINE_integer("lstm_layers", 0, "Layers of a BiLSTM between the encoder and the head.", 0, None, values)
    flags.DEFINE_integer("lstm_size", 384, "The BiLSTM's width in each direction.", 1, None, values)


def main(values: flags.FlagValues) -> None:
    columns = Columns(text=values.text_column, label=values.label_column)
    outcome = fine_tuning.run(values, "tagging", lambda path, tags: tagged.read(path, columns, values.encoding, tags))
    if outcome.answers:
        words, predicted = ([answer[name] for answer in outcome.answers] for name in ("words", "tags"))
        true = _true_tags(outcome, values.test_file)
        path = outcome.run.result_file("test_predictions.conll")
        files.write_text(path, tag_schemes.conll_text(words, *([true] if true else []), predicted))
        log.info(f"Wrote {path}: each word, {'its true tag, ' if true else ''}and its predicted tag.")


def _true_tags(outcome: fine_tuning.Outcome, path: str) -> list[list[str]]:
    """Empty if the test file has none: its last column may hold something else."""
    try:
        true = [tag_words.tags_of(row, f"row {number}") for number, row in enumerate(outcome.test_rows, 1)]
    except InputError as error:
        if any("tags" in row for row in outcome.test_rows):
            log.warning(f"Ignored the tags in {path}, since {error}")
        return []
    if {tag for tags in true for tag in tags}.isdisjoint(outcome.model.task.settings()["labels"]):
        log.warning(f"{path} has none of the model's tags, so only its words were used. Is it a word a line?")
        return []
    return true


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
