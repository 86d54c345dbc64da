"""All file access, so that `gs://` and TensorFlow's other file systems work wherever a path does.

Local paths never import TensorFlow. Callers write `files.NAME`, whichever module here has it.
"""

# ruff: noqa: F401, I001

from bert_tf.files.paths import PARTIAL_SUFFIX, PathLike, exists, is_folder, is_remote, is_special, is_within, size
from bert_tf.files.paths import expand, join, list_folder, make_folder, os_errors, present, real, walk
from bert_tf.files.paths import remove, remove_files, remove_if_empty
from bert_tf.files.locks import locked
from bert_tf.files.atomic import names_in, publish, replacing, scratch_folder
from bert_tf.files.read import local_copy, open_bytes, read_bytes, read_range
from bert_tf.files.read import check_version, json_errors, read_json, read_lines, read_text
from bert_tf.files.write import append_text, encode, write_json, write_text, writing
