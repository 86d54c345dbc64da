"""The folder of work in progress, from which a stopped run resumes.

Each stage has a subfolder named by a hash of its inputs, so work on other text or with other flags is never reused,
even while that job's workers are still writing. A file is finished once a note (a small JSON file) describes it.
"""

import contextlib
import hashlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, __version__, files, log
from bert_tf.interrupts import Stopped, stopping_on_sigterm

NOTE_SUFFIX = ".note"


class WorkerFailed(InputError):
    """A machine failed, not the input, so another try may succeed."""


@contextlib.contextmanager
def scratch_for(output: str) -> Iterator[str]:
    """Yields a locked folder, beside `output` so that workers can reach it. Success removes it."""
    parent, name = os.path.split(output if files.is_remote(output) else os.path.abspath(output))
    folder = files.join(parent, f".{name}.scratch")
    with files.locked(folder), stopping_on_sigterm():
        try:
            yield folder
        except BaseException as error:
            # A corpus of one shard has nothing to resume, so its folder is removed.
            stages = (files.join(folder, stage) for stage in files.list_folder(folder))
            if not any(files.exists(_note_path(stage, 1)) for stage in stages):
                files.remove(folder)
                raise
            advice = f"Run the same command again to resume: the finished shards are kept in {folder}."
            if isinstance(error, KeyboardInterrupt):
                number = getattr(error, "signal_number", signal.SIGINT)
                raise Stopped(f"Interrupted. {advice}", number) from error
            if isinstance(error, OSError):
                raise InputError(f"{error}. Check the path, its permissions and the free space. {advice}") from error
            if isinstance(error, WorkerFailed):
                raise InputError(f"{error} {advice}") from error
            raise
        files.remove(folder)


def stage_folder(scratch: str, stage: str, identity: Any) -> str:
    """Returns the stage's folder for the inputs in `identity`. If that is None, the folder starts empty."""
    key = json.dumps([identity, __version__, sys.version_info[:2]])
    name = f"{stage}-{hashlib.sha256(key.encode()).hexdigest()[:20]}"
    if identity is None:
        files.remove(files.join(scratch, name))
    found = files.list_folder(scratch)
    if name not in found and any(other.startswith(stage) for other in found):
        log.info(
            f"{scratch} holds a stopped run's {stage} for other input, flags or versions. "
            "This run does not use that work, and removes it on finishing."
        )
    return files.join(scratch, name)


def write_note(folder: str, number: int, name: str, **facts: Any) -> dict[str, Any]:
    """Marks the file `name` as shard `number`'s finished work."""
    note = {"name": name, "bytes": files.size(files.join(folder, name)), **facts}
    files.write_text(_note_path(folder, number), json.dumps(note))
    return note


def read_note(folder: str, number: int) -> dict[str, Any] | None:
    """Returns the note, or None unless both it and its file are complete."""
    try:
        note = json.loads(files.read_bytes(_note_path(folder, number)))
    except ValueError:  # missing, which is an InputError, or cut short
        return None
    path = files.join(folder, note["name"])
    return note if files.exists(path) and files.size(path) == note["bytes"] else None


def _note_path(folder: str, number: int) -> str:
    return files.join(folder, f"{number}{NOTE_SUFFIX}")
