"""The scores and predictions that commands write into `--output_dir`, without ever replacing a user's file.

To tell results from the user's files, a run lists them in run.json. A folder with no run lists them in a hidden file.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from bert_tf import InputError, files, log
from bert_tf.checkpoints import google, model_folder
from bert_tf.checkpoints.resolving import RUN_CHECKPOINTS, RUN_FILE, RUN_METRICS, RUN_MODEL

TRIAL = "held_out"  # the subfolder of `RunFolder.trial`
CHANGED_ROWS = "changed_rows.jsonl"  # what `evaluate --baseline` found fixed or broken
_LIST, _FORMAT_VERSION = ".bert_tf_results.json", 1
_REPORT, _REPORT_TITLE = "report.html", b"<title>bert-tf report</title>"

# These names let a command refuse a folder before it does any work. Any other result is checked when it is written.
_EVALUATION = (
    *("eval_results.txt", _REPORT, "dev_predictions.jsonl", "dev_predictions.conll"),
    *("class_report.txt", "tag_report.txt", "confusion_matrix.png", CHANGED_ROWS),
)
_ORIGINAL = ("eval_results.txt", "test_results.tsv", "predictions.json", "nbest_predictions.json", "null_odds.json")
_PREDICTION = (*_ORIGINAL, "test_predictions.jsonl", "test_predictions.conll", "test_answers.txt", "test_ranks.json")
_TRAINING = ("learning_curves.png", "suspects.jsonl", "comparison.json")


class OutputFolder:
    """An `--output_dir` as a place for results. `RunFolder` adds the state of training."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = path = os.path.expanduser(path)
        if files.exists(path) and not files.is_folder(path):
            raise InputError(f"--output_dir={path} is a file. Name a folder.")
        self._is_evaluating = False

    def file(self, *names: str) -> str:
        return files.join(self.path, *names)

    def check_free(self, training: bool, overwrite: bool) -> None:
        """Raises if a training command would replace files that it did not write. `claimed` checks a folder with a run.

        `training` is False if the command only evaluates or predicts. This is cheap, so call it before reading data.
        """
        names = files.list_folder(self.path)
        if RUN_FILE in names:
            return
        has_checkpoint = bool(names and google.find_prefix(self.path))
        taken = [name for name in (RUN_MODEL, RUN_CHECKPOINTS, RUN_METRICS, model_folder.WEIGHTS) if name in names]
        if training and (taken or has_checkpoint):  # even with --overwrite
            raise InputError(
                f"{self.path} already holds {taken[0] if taken else 'a checkpoint'}, which no bert-tf run wrote. "
                "Choose another --output_dir; to go on from a model there, give it as --init_checkpoint."
            )
        listed, by_evaluate = self._read_list()
        present = _matching(names, (*_EVALUATION, *_PREDICTION, *_TRAINING * training))
        self._check_replaceable(present, listed)
        self._refuse_earlier(present, overwrite or not by_evaluate)

    def check_free_to_evaluate(self, overwrite: bool) -> None:
        names = files.list_folder(self.path)
        if RUN_FILE in names or files.exists(self.file(TRIAL, RUN_FILE)):
            raise InputError(
                f"--output_dir={self.path} holds a training run, whose own scores and report belong there. Choose "
                f"another --output_dir, such as {self.file('test')}."
            )
        listed, present = self._read_list()[0], _matching(names, _EVALUATION)
        self._refuse_foreign([name for name in present if name not in listed])
        self._refuse_earlier(present, overwrite)

    def begin_evaluation(self) -> None:
        """Removes an earlier evaluation's files, since this one may not replace them all."""
        self._is_evaluating = True
        self._remove_listed(_matching(self._read_list()[0], _EVALUATION))

    def result_file(self, name: str) -> str:
        """Lists `name` as a result and returns its path. Raises if a user's file is there."""
        listed = self._read_list()[0]
        self._check_replaceable([name], listed)
        self._write_list(list(dict.fromkeys([*listed, name])), self._is_evaluating)
        return self.file(name)

    def write_result(self, name: str, content: str | bytes) -> None:
        with files.writing(self.result_file(name)) as stream:
            stream.write(files.encode(content) if isinstance(content, str) else content)

    def eval_results(self) -> dict[str, float]:
        path = self.file("eval_results.txt")
        lines = re.findall(r"^(\S+) = (\S+)$", files.read_bytes(path).decode(), re.M) if files.exists(path) else []
        return {name: int(value) if value.isdecimal() else float(value) for name, value in lines}

    def write_eval_results(self, metrics: Mapping[str, float]) -> None:
        lines = [f"{name} = {round(value, 7)}" for name, value in sorted(metrics.items())]
        self.write_result("eval_results.txt", "\n".join(lines) + "\n")
        log.info("\n  ".join([f"Wrote {self.file('eval_results.txt')}:", *lines]))

    def _check_replaceable(self, names: Iterable[str], listed: Collection[str]) -> None:
        """The original BERT's results may be replaced beside its checkpoint, where its recipes write them again."""
        unlisted = [name for name in names if name not in listed and files.exists(self.file(name))]
        self._refuse_foreign([name for name in unlisted if not (name in _ORIGINAL and google.find_prefix(self.path))])

    def _refuse_foreign(self, names: Sequence[str]) -> None:
        if names:
            raise InputError(
                f"{self.path} already holds {', '.join(names)}. This command writes its results under such names, and "
                "never replaces a file that it has no record of writing. Choose another --output_dir, or move "
                f"{'them' if len(names) > 1 else 'it'} away."
            )

    def _refuse_earlier(self, names: Sequence[str], may_replace: bool) -> None:
        if names and not may_replace:
            raise InputError(
                f"{self.path} holds an earlier evaluation: {', '.join(names)}. Choose another --output_dir, or add "
                "--overwrite to replace it."
            )

    def _read_list(self) -> tuple[list[str], bool]:
        """Returns the names in the hidden list, and whether `evaluate` wrote them."""
        if files.exists(path := self.file(_LIST)):
            files.check_version(stored := files.read_json(path), _FORMAT_VERSION, path)
            return stored.get("results", []), stored.get("by_evaluate", False)
        if files.present(self.path, [_REPORT]):  # release 0.1.0 stored no list, so its report identifies the folder
            report = self.file(_REPORT)
            if _REPORT_TITLE in files.read_range(report, 0, min(files.size(report), 1000)):
                return _matching(files.list_folder(self.path), _EVALUATION), False
        return [], False

    def _write_list(self, names: list[str], by_evaluate: bool) -> None:
        if names:
            content = {"format_version": _FORMAT_VERSION, "results": names, "by_evaluate": by_evaluate}
            files.write_json(self.file(_LIST), content)
        else:
            files.remove(self.file(_LIST))

    def _remove_listed(self, names: list[str]) -> None:
        listed, by_evaluate = self._read_list()
        files.remove_files(self.path, names)
        self._write_list([name for name in listed if name not in names], by_evaluate)


def _matching(names: Iterable[str], results: Collection[str]) -> list[str]:
    """Returns the `names` in `results`, ignoring MNLI's suffix, and case, as Windows and macOS do."""
    return [name for name in names if name.lower().replace("_mismatched", "") in results]
