"""The run folder: what was trained, how far it came, and the checkpoints to go on from."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bert_tf import InputError, __version__, files, log
from bert_tf.checkpoints import google, model_folder, tensor_files
from bert_tf.checkpoints.resolving import (
    RUN_CHECKPOINTS,
    RUN_FILE,
    RUN_METRICS,
    RUN_MODEL,
    RUN_TRAINED_ROWS,
    resolve,
    saved_steps,
)
from bert_tf.training import result_files
from bert_tf.training.result_files import ResultList

if TYPE_CHECKING:  # `evaluate` writes its results here, and may run without TensorFlow
    from bert_tf.runtime.model import Model
    from bert_tf.training.optimizer import Optimizer

FORMAT_VERSION = 1
_OPTIMIZER = "optimizer.safetensors"
_TRIAL = "held_out"
_EVENTS_SUFFIX = ".bert_tf"  # tells our TensorBoard files from others'
TRAINING_DATA = "the training data"  # among the fingerprints in run.json
_KEPT_CHECKPOINTS = 2  # so that a damaged newest one is not the end of the run


class RunFolder:
    def __init__(self, path: files.PathLike) -> None:
        self.path = path = os.path.expanduser(path)
        if files.exists(path) and not files.is_folder(path):
            raise InputError(f"--output_dir={path} is a file. Name a folder.")
        self.model_path = self.file(RUN_MODEL)
        self.choices: dict[str, Any] = {}  # of --auto, which run.json keeps so that resuming does not choose again
        self._events: Any = None
        self._is_held = False
        self._is_evaluating = False
        self._unreadable: set[int] = set()  # the steps of checkpoints that `resume` passed over
        self._read()

    def _read(self) -> None:
        self.record: dict[str, Any] = {}  # the content of run.json
        self.history: list[dict[str, Any]] = []  # and of metrics.jsonl
        if files.exists(self.file(RUN_FILE)):
            self.record = files.read_json(self.file(RUN_FILE))
            files.check_version(self.record, FORMAT_VERSION, self.file(RUN_FILE))
        if self.record and files.exists(self.file(RUN_METRICS)):
            for line in files.read_bytes(self.file(RUN_METRICS)).splitlines():
                with contextlib.suppress(ValueError):  # a killed run may leave half a line
                    self.history.append(json.loads(line))

    def file(self, *names: str) -> str:
        return files.join(self.path, *names)

    @property
    def has_model(self) -> bool:
        return bool(self.record) and (model_folder.is_model_folder(self.model_path) or bool(saved_steps(self.path)))

    def trial(self) -> "RunFolder":
        """The run without the held-out rows, which scores the settings before this one trains on all rows."""
        trial = RunFolder(self.file(_TRIAL))
        trial.choices = self.choices
        return trial

    def stored_choices(self, known: Collection[str] | None = None) -> dict[str, Any]:
        """None if they are another command's, whose run `claimed` will then refuse."""
        stored: dict[str, Any] = next((run.record.get("auto", {}) for run in (self, self.trial()) if run.has_model), {})
        own = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        return own if known is None or all(name in known for name in own) else {}

    @property
    def stored_settings(self) -> dict[str, Any]:
        """Those that the run here began with. They are empty if there is no run to resume."""
        return next((run.record["settings"] for run in (self, self.trial()) if run.has_model), {})

    def owns(self, path: str) -> bool:
        """Whether training here may replace what lies at this path."""
        return bool(self.record) and any(
            files.is_within(path, self.file(name)) for name in (RUN_MODEL, RUN_CHECKPOINTS, _TRIAL)
        )

    def was_trained_on(self, fingerprint: str) -> bool:
        return self.has_model and self.record["data"].get(TRAINING_DATA) == fingerprint

    def is_complete(self, total_steps: int) -> bool:
        finished = self.record.get("complete") and self.record["total_steps"] == total_steps
        return bool(finished) and model_folder.is_model_folder(self.model_path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other commands out, whether this one trains or only writes results."""
        with contextlib.ExitStack() as stack:
            if not self._is_held:
                stack.enter_context(files.locked(self.path))
                stack.callback(setattr, self, "_is_held", False)
                self._is_held = True
            self._read()  # again, since another run may have ended in the meantime
            yield

    @contextlib.contextmanager
    def claimed(self, settings: dict[str, Any], data: dict[str, str], overwrite: bool) -> Iterator[None]:
        """The folder is this training's for the length of the block."""
        with self.held():
            self._claim(settings, data, overwrite)
            try:
                yield
            except OSError as error:
                saved = saved_steps(self.path)
                raise InputError(
                    f"{self.path} could not be written ({error}). Free some space or mend its permissions, and run the "
                    f"same command again, without --overwrite: it goes on from step {max(saved, default=0)}."
                ) from error
            finally:
                if self._events:
                    self._events.close()

    def _claim(self, settings: dict[str, Any], data: dict[str, str], overwrite: bool) -> None:
        """Makes sure that the folder is new, or holds this same run: the same settings and data fingerprints."""
        settings = json.loads(json.dumps(settings))  # as they will be read back
        self.make_room(overwrite)
        if self.has_model:
            old_settings, old_data = self.record["settings"], self.record["data"]
            differences = [
                f"{name} was {old_settings[name]!r} and is now {value!r}"
                for name, value in settings.items()
                if old_settings.get(name, value) != value
            ]
            differences += [
                f"{name} differs" for name in sorted(data | old_data) if data.get(name) != old_data.get(name)
            ]
            if differences:
                raise InputError(
                    f"{self.path} holds another run: {'; '.join(differences)}.\nChoose a new --output_dir (with "
                    f"--init_checkpoint={self.path} to start from this run's weights), or add --overwrite."
                )
        self.record = self.record or {"format_version": FORMAT_VERSION, "events_suffix": _EVENTS_SUFFIX}
        self.record |= {"settings": settings, "data": data} | ({"auto": self.choices} if self.choices else {})

    def check_free(self, training: bool, overwrite: bool) -> None:
        """Refuses a folder that holds no run, if a training command would replace what it did not write there.

        It only lists the folder, so a command calls it before it reads any data. `training` is False if the command
        only evaluates or predicts. Whether a run is this same one is settled later, by `claimed`.
        """
        names = files.list_folder(self.path)
        if RUN_FILE in names:
            return
        has_checkpoint = bool(names and google.find_prefix(self.path))
        taken = [name for name in (RUN_MODEL, RUN_CHECKPOINTS, RUN_METRICS, model_folder.WEIGHTS) if name in names]
        if training and (taken or has_checkpoint):  # even with --overwrite: what is not ours, we never delete
            raise InputError(
                f"{self.path} already holds {taken[0] if taken else 'a checkpoint'}, which no bert-tf run wrote. "
                "Choose another --output_dir; to go on from a model there, give it as --init_checkpoint."
            )
        written = (*result_files.OF_EVALUATION, *result_files.OF_PREDICTION, *result_files.OF_TRAINING * training)
        listed, present = ResultList(self.path), result_files.among(names, written)
        self._refuse_others([name for name in present if not self._may_replace(name, listed.names)])
        if listed.by_evaluate and not overwrite:
            self._refuse_earlier(present)

    def check_free_to_evaluate(self, overwrite: bool) -> None:
        """The same for `evaluate`, which never writes into a run folder, and replaces scores only on request."""
        names = files.list_folder(self.path)
        if RUN_FILE in names or files.exists(self.file(_TRIAL, RUN_FILE)):
            raise InputError(
                f"--output_dir={self.path} holds a training run, whose own scores and report belong there. Choose "
                f"another --output_dir, such as {self.file('test')}."
            )
        listed, present = ResultList(self.path), result_files.among(names, result_files.OF_EVALUATION)
        self._refuse_others([name for name in present if name not in listed.names])
        if not overwrite:
            self._refuse_earlier(present)

    def begin_evaluation(self) -> None:
        """Removes all of an earlier evaluation's files, since one of another task may have had more of them."""
        listed, self._is_evaluating = ResultList(self.path), True
        listed.remove(result_files.among(listed.names, result_files.OF_EVALUATION))

    def _may_replace(self, name: str, listed: Collection[str]) -> bool:
        """The original BERT's results count as ours beside its checkpoint, since its recipes write them again there."""
        return name in listed or (name in result_files.OF_ORIGINAL and bool(google.find_prefix(self.path)))

    def _refuse_others(self, names: Sequence[str]) -> None:
        if names:
            raise InputError(
                f"{self.path} already holds {', '.join(names)}. This command writes its results under such names, and "
                "never replaces a file that it has no record of writing. Choose another --output_dir, or move "
                f"{'them' if len(names) > 1 else 'it'} away."
            )

    def _refuse_earlier(self, names: Sequence[str]) -> None:
        if names:
            raise InputError(
                f"{self.path} holds an earlier evaluation: {', '.join(names)}. Choose another --output_dir, or add "
                "--overwrite to replace it."
            )

    def make_room(self, overwrite: bool) -> None:
        """Clears a run that is to be overwritten, or that never saved anything."""
        if not self.record:
            self.check_free(training=True, overwrite=overwrite)
            (listed := ResultList(self.path)).remove(listed.names)  # they are another model's
        elif overwrite or not self.has_model:
            self._clear()
        if overwrite and files.exists(self.file(_TRIAL, RUN_FILE)):
            self.trial()._clear()
            files.remove_files(self.path, [f"{_TRIAL}/{RUN_FILE}"])

    def _clear(self) -> None:
        """Removes what the run wrote, and nothing else."""
        suffix = self.record.get("events_suffix", "")
        events = [name for name in files.list_folder(self.path) if name.startswith("events.out.tfevents")]
        files.remove_files(
            self.path, [RUN_METRICS, RUN_TRAINED_ROWS, *(name for name in events if name.endswith(suffix))]
        )
        _remove_model(self.model_path)
        self._remove_checkpoints(kept=())
        files.remove_if_empty(self.file(RUN_CHECKPOINTS))
        self._remove_results()
        self.record, self.history = {}, []

    def _remove_results(self) -> None:
        files.remove_files(self.path, self.record.pop("results", []))

    def begin(self, step: int, total_steps: int) -> None:
        """Marks the run as under way, and forgets metrics from after `step`: those steps will run again."""
        import keras
        import tensorflow as tf

        from bert_tf.training.events import Events

        versions = {"bert_tf": __version__, "tensorflow": tf.__version__, "keras": keras.__version__}
        self._remove_results()  # they are an earlier model's
        self.update(total_steps=total_steps, complete=False, tuned=False, versions=versions, owner=uuid.uuid4().hex)
        self.history = [row for row in self.history if row["step"] <= step] if step else []
        files.write_text(self.file(RUN_METRICS), "".join(json.dumps(row) + "\n" for row in self.history))
        self._events = Events(self.path, _EVENTS_SUFFIX)

    def save_final_model(self, model: "Model") -> None:
        self._check_owner()
        model.save(self.model_path)
        self.update(complete=True)

    def _check_owner(self) -> dict[str, Any]:
        """Where a folder cannot be locked, the run that began last keeps it. Returns run.json as it is now."""
        if (now := files.read_json(self.file(RUN_FILE))).get("owner") != self.record.get("owner"):
            raise InputError(
                f"Another run has begun in {self.path}, so this one stops. Give each its own --output_dir."
            )
        return now

    def update(self, **changes: Any) -> None:
        self.record |= changes
        files.write_json(self.file(RUN_FILE), self.record)

    def add_metrics(self, step: int, split: str, metrics: Mapping[str, float]) -> None:
        self._check_owner()
        self.history.append({"step": step, "split": split, **metrics})
        files.append_text(self.file(RUN_METRICS), json.dumps(self.history[-1]) + "\n")
        self._events.add(step, split, metrics)

    def result_file(self, name: str) -> str:
        """A path for a result. It gets listed, so that no user's file is taken for one, and none is left stale."""
        listed = None if self.record else ResultList(self.path)
        names = listed.names if listed else self.record.get("results", [])
        if files.exists(self.file(name)) and not self._may_replace(name, names):
            self._refuse_others([name])
        if listed:
            listed.add(name, self._is_evaluating)
        elif name not in names:
            self.record = self._check_owner()
            self.update(results=[*self.record.get("results", []), name])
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

    def save_checkpoint(self, model: "Model", optimizer: "Optimizer", also_keep: int | None) -> None:
        self._check_owner()
        folder = self._checkpoint(model.step)
        _remove_model(folder)
        state = {name: variable.numpy() for name, variable in optimizer.state.items()}
        tensor_files.write(files.join(folder, _OPTIMIZER), state)
        model.save(folder)  # last, since its config.json marks the checkpoint as whole
        self._unreadable.discard(model.step)
        newest = [step for step in saved_steps(self.path) if step not in self._unreadable][-_KEPT_CHECKPOINTS:]
        self._remove_checkpoints(kept=(*newest, also_keep))

    def _remove_checkpoints(self, kept: Sequence[int | None]) -> None:
        for name in files.list_folder(self.file(RUN_CHECKPOINTS)):  # with any that a killed run began
            if (step := re.fullmatch(r"step-(\d+)", name)) and int(step[1]) not in kept:
                _remove_model(self.file(RUN_CHECKPOINTS, name))

    def _checkpoint(self, step: int) -> str:
        return self.file(RUN_CHECKPOINTS, f"step-{step}")

    def resume(self, model: "Model", optimizer: "Optimizer") -> None:
        """Loads the newest checkpoint that can be read, if the run has any."""
        for step in reversed(saved_steps(self.path)):
            try:
                return self.restore_step(model, step, optimizer)
            except InputError as error:
                self._unreadable.add(step)
                log.warning(f"The checkpoint of step {step} cannot be read, so an earlier one is tried. {error}")
        if self.has_model:
            advice = "Add --overwrite to start again"
            if model_folder.is_model_folder(self.model_path):
                advice += f", or start a new run from its model, with --init_checkpoint={self.path}"
            raise InputError(f"{self.path} has no checkpoint left to go on from. {advice}.")

    def restore_step(self, model: "Model", step: int, optimizer: "Optimizer | None" = None) -> None:
        """Changes nothing unless all of the checkpoint can be read."""
        folder = self._checkpoint(step)
        for name in (model_folder.CONFIG, model_folder.SETTINGS, model_folder.WEIGHTS, _OPTIMIZER):
            if not files.exists(files.join(folder, name)):
                raise InputError(f"{folder} has no {name}.")
        state = tensor_files.read(files.join(folder, _OPTIMIZER)) if optimizer else {}
        model.restore(resolve(folder))
        for name, variable in optimizer.state.items() if optimizer else ():
            if name in state:  # the loss scale comes and goes with --dtype
                variable.assign(state[name].reshape(variable.shape))


def _remove_model(folder: str) -> None:
    """The run's model or a checkpoint, whole or not. What a user has put there stays."""
    try:
        own = model_folder.own_files(folder)[::-1]  # config.json first, so that it never passes for whole
    except InputError:
        own = []
    for name in files.list_folder(folder):
        if name.endswith(files.PARTIAL_SUFFIX):
            files.remove(files.join(folder, name))
    files.remove_files(folder, [*(own or model_folder.NAMES), _OPTIMIZER])  # a damaged one has lost its list
    files.remove_if_empty(folder)
