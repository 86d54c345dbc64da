"""Fine-tunes BERT to tag words, with named entities or parts of speech, and writes and scores its tags.

bert-tf tag --train_file=eng.train --dev_file=eng.testa --test_file=eng.testb --output_dir=run
"""

import sys
from typing import cast

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import log
from bert_tf.tasks.tagging import evaluator, tag_schemes
from bert_tf.tasks.tagging.task import Tagging
from data_prep import command
from run_scripts import fine_tuning


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_files(values, "CoNLL's columns, CoNLL-U, or a table of words and tags or of texts and spans")
    flags.DEFINE_string("text_column", None, "The words: a number from 1, or a name. By default, the first.", values)
    flags.DEFINE_string("label_column", None, "The tags. By default, the last column, or CoNLL-U's upos.", values)
    fine_tuning.define_flags(values, Tagging.options(), "probe")


def main(values: flags.FlagValues) -> None:
    splits = fine_tuning.read_files(values, Tagging)
    with fine_tuning.fine_tuner(values, training=splits.train is not None) as tuner:
        outcome = tuner.fine_tune(Tagging, splits)
        if splits.test:
            answers, name = tuner.write_answers(outcome), "test_predictions.conll"
            if (test := outcome.tests[""]).labelled:
                text = evaluator.conll_text(
                    cast(Tagging, outcome.model.task).evaluator.compare(*test.outcome(outcome.model))
                )
            else:
                text = tag_schemes.conll_text(*([answer[field] for answer in answers] for field in ("words", "tags")))
            tuner.run.write_result(name, text)
            columns = f"each word, {'its true tag, ' if test.labelled else ''}and its predicted tag"
            log.info(f"Wrote {tuner.run.file(name)}: {columns}.")


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
