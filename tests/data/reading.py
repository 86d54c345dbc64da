"""Short ways to call the readers."""

from bert_tf.data.datasets.labelled import from_table
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.columns import NO_FLAGS
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import InputFile
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.tagging.task import Tagging


def read_labelled(path, columns, problem, encoding=None, need_labels=True):
    return from_table(InputFile(path, encoding).table(columns), columns, problem, need_labels)


def choice_reader(columns=NO_FLAGS, **options):
    flags = {"text_column": columns.text, "text_pair_column": columns.text_pair, "label_column": columns.label}
    return reader_for(MultipleChoice, TableOptions(**flags, **options))


def tag_reader(**options):
    return reader_for(Tagging, TableOptions(**options))
