"""The run folder: a run's settings, progress and metrics, and the checkpoints to resume from."""

import contextlib
import importlib.metadata
import json
import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bert_tf import InputError, __version__, files, log
from bert_tf.checkpoints import model_card, model_folder, resolving, tensor_files
from bert_tf.checkpoints.resolving import RUN_CHECKPOINTS, RUN_FILE, RUN_METRICS, RUN_MODEL, RUN_TRAINED_ROWS
from bert_tf.training import text_records
from bert_tf.training.result_files import TRIAL, OutputFolder

if TYPE_CHECKING:  # `evaluate` writes its results here, and may run without TensorFlow
    from bert_tf.runtime.model import Model
    from bert_tf.training.optimizer import Optimizer

FORMAT_VERSION = 1
_OPTIMIZER = "optimizer.safetensors"
_EVENTS_SUFFIX = ".bert_tf"  # tells our TensorBoard files from others'
TRAINING_DATA = "the training data"  # the key of its fingerprint in run.json
_KEPT_CHECKPOINTS = 2  # in case the newest is damaged


class RunFolder(OutputFolder):
    def __init__(self, path: files.PathLike) -> None:
        super().__init__(path)
        self.model_path = self.file(RUN_MODEL)
        self.choices: dict[str, Any] = {}  # what --auto chose, which a resumed run reuses
        self.text: dict[str, Any] = {}  # how the records were made, if from raw text
        self.keeps_records = False  # whether this command reads the records here, so that clearing must spare them
        self._events: Any = None  # the TensorBoard writer
        self._is_held = False
        self._unreadable: set[int] = set()  # the steps of checkpoints that `resume` passed over
        self._read()

    def _read(self) -> None:
        self.record: dict[str, Any] = {}  # run.json
        self.history: list[dict[str, Any]] = []  # metrics.jsonl
        if files.exists(self.file(RUN_FILE)):
            self.record = files.read_json(self.file(RUN_FILE))
            files.check_version(self.record, FORMAT_VERSION, self.file(RUN_FILE))
        if self.record and files.exists(self.file(RUN_METRICS)):
            for line in files.read_bytes(self.file(RUN_METRICS)).splitlines():
                with contextlib.suppress(ValueError):  # a killed run may leave half a line
                    self.history.append(json.loads(line))

    @property
    def has_model(self) -> bool:
        return bool(self.record and (model_folder.is_model_folder(self.model_path) or resolving.saved_steps(self.path)))

    def trial(self) -> "RunFolder":
        """Returns the run that holds out some rows to score the settings, before this run trains on all rows."""
        trial = RunFolder(self.file(TRIAL))
        trial.choices = self.choices
        return trial

    def stored_choices(self, known: Collection[str] | None = None) -> dict[str, Any]:
        """Returns what --auto chose for the run here, or nothing if a name is not `known`: that run is another's."""
        stored: dict[str, Any] = next((run.record.get("auto", {}) for run in (self, self.trial()) if run.has_model), {})
        choices = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        return choices if known is None or all(name in known for name in choices) else {}

    @property
    def stored_settings(self) -> dict[str, Any]:
        """The settings that the run here began with, or {} if there is no run to resume."""
        return next((run.record["settings"] for run in (self, self.trial()) if run.has_model), {})

    def owns(self, path: str) -> bool:
        """Whether training here may replace what lies at this path."""
        return bool(self.record) and any(
            files.is_within(path, self.file(name)) for name in (RUN_MODEL, RUN_CHECKPOINTS, TRIAL)
        )

    def written_paths(self) -> list[str]:
        """Returns the files and subfolders here that training wrote."""
        events = [name for name in files.list_folder(self.path) if name.endswith(_EVENTS_SUFFIX)]
        trained = [RUN_FILE, RUN_METRICS, RUN_MODEL, RUN_CHECKPOINTS, *events, *self.record.get("results", [])]
        return [self.file(name) for name in (*text_records.names(self.path), *(trained if self.record else ()))]

    def was_trained_on(self, fingerprint: str) -> bool:
        return self.has_model and self.record["data"].get(TRAINING_DATA) == fingerprint

    def is_complete(self, total_steps: int) -> bool:
        finished = self.record.get("complete") and self.record["total_steps"] == total_steps
        return bool(finished) and model_folder.is_model_folder(self.model_path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder against other commands."""
        with contextlib.ExitStack() as stack:
            if not self._is_held:
                stack.enter_context(files.locked(self.path))
                stack.callback(setattr, self, "_is_held", False)
                self._is_held = True
            self._read()  # again, since another run may have ended in the meantime
            yield

    @contextlib.contextmanager
    def claimed(self, settings: dict[str, Any], data: dict[str, str], overwrite: bool) -> Iterator[None]:
        """Locks the folder for training. Raises if it holds a run with other settings or data fingerprints."""
        with self.held():
            self._claim(settings, data, overwrite)
            try:
                yield
            except OSError as error:
                step = max(resolving.saved_steps(self.path), default=0)
                raise InputError(
                    f"{self.path} could not be written ({error}). Free some space or mend its permissions, and run the "
                    f"same command again, without --overwrite: it goes on from step {step}."
                ) from error
            finally:
                if self._events:
                    import tensorflow as tf

                    with contextlib.suppress(tf.errors.OpError):
                        self._events.close()

    def _claim(self, settings: dict[str, Any], data: dict[str, str], overwrite: bool) -> None:
        settings = json.loads(json.dumps(settings))  # as they will be read back
        self.clear_old_files(overwrite)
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
        self.record |= {text_records.RECORD_KEY: self.text} if self.text else {}

    def clear_old_files(self, overwrite: bool) -> None:
        """Clears a run that is to be overwritten, or that never saved anything."""
        if not self.record:
            self.check_free(training=True, overwrite=overwrite)
            self._remove_listed(self._read_list()[0])  # another model's results
        elif overwrite or not self.has_model:
            self._clear()
        if overwrite and files.exists(self.file(TRIAL, RUN_FILE)):
            self.trial()._clear()
            files.remove_files(self.path, [f"{TRIAL}/{RUN_FILE}"])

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
        files.remove_files(self.path, self.record.get("results", []))
        files.remove_files(self.path, [] if self.keeps_records else text_records.names(self.path))
        self.record, self.history = {}, []

    def begin(self, step: int, total_steps: int) -> None:
        """Marks the run as under way, and forgets metrics from after `step`: those steps will run again."""
        import keras
        import tensorflow as tf

        versions = {"bert_tf": __version__, "tensorflow": tf.__version__, "keras": keras.__version__}
        versions |= {"jax": importlib.metadata.version("jax")} if keras.backend.backend() == "jax" else {}
        files.remove_files(self.path, self.record.pop("results", []))  # an earlier model's
        self.update(total_steps=total_steps, complete=False, tuned=False, versions=versions, owner=uuid.uuid4().hex)
        self.history = [row for row in self.history if row["step"] <= step] if step else []
        files.write_text(self.file(RUN_METRICS), "".join(json.dumps(row) + "\n" for row in self.history))
        with files.os_errors():
            self._events = tf.summary.create_file_writer(self.path, filename_suffix=_EVENTS_SUFFIX)

    def save_final_model(self, model: "Model") -> None:
        self._check_owner()
        model.save(self.model_path)
        self.update(complete=True)

    def _check_owner(self) -> dict[str, Any]:
        """Rereads and returns run.json. Raises if a later run has taken over a folder that cannot be locked."""
        if (now := files.read_json(self.file(RUN_FILE))).get("owner") != self.record.get("owner"):
            raise InputError(
                f"Another run has begun in {self.path}, so this one stops. Give each its own --output_dir."
            )
        return now

    def update(self, **changes: Any) -> None:
        self.record |= changes
        files.write_json(self.file(RUN_FILE), self.record)

    def add_metrics(self, step: int, split: str, metrics: Mapping[str, float]) -> None:
        import tensorflow as tf

        self._check_owner()
        self.history.append({"step": step, "split": split, **metrics})
        files.append_text(self.file(RUN_METRICS), json.dumps(self.history[-1]) + "\n")
        with files.os_errors(), self._events.as_default(step=step):
            for name, value in metrics.items():
                tf.summary.scalar(f"{split}/{name}", value)

    def result_file(self, name: str) -> str:
        if not self.record:
            return super().result_file(name)
        self._check_replaceable([name], listed := self.record.get("results", []))
        if name not in listed:
            self.record = self._check_owner()
            self.update(results=[*self.record.get("results", []), name])
        return self.file(name)

    def save_checkpoint(self, model: "Model", optimizer: "Optimizer", also_keep: int | None) -> None:
        self._check_owner()
        folder = self._checkpoint(model.step)
        _remove_model(folder)
        tensor_files.write(files.join(folder, _OPTIMIZER), optimizer.state())
        model.save(folder)  # last, since its config.json marks the checkpoint as complete
        self._unreadable.discard(model.step)
        readable = [step for step in resolving.saved_steps(self.path) if step not in self._unreadable]
        self._remove_checkpoints(kept=(*readable[-_KEPT_CHECKPOINTS:], also_keep))

    def _remove_checkpoints(self, kept: Sequence[int | None]) -> None:
        for name in files.list_folder(self.file(RUN_CHECKPOINTS)):  # with any that a killed run began
            if (step := re.fullmatch(r"step-(\d+)", name)) and int(step[1]) not in kept:
                _remove_model(self.file(RUN_CHECKPOINTS, name))

    def _checkpoint(self, step: int) -> str:
        return self.file(RUN_CHECKPOINTS, f"step-{step}")

    def resume(self, model: "Model", optimizer: "Optimizer") -> None:
        """Loads the newest checkpoint that can be read, if the run has any."""
        for step in reversed(resolving.saved_steps(self.path)):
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
        model.restore(resolving.resolve(folder))
        if optimizer:
            optimizer.restore(state)


def _remove_model(folder: str) -> None:
    """Removes a model or a checkpoint, complete or not, and leaves the user's files."""
    try:
        names = model_folder.own_files(folder)[::-1]  # config.json first, since it marks the folder as complete
    except InputError:
        names = []
    for name in files.list_folder(folder):
        if name.endswith(files.PARTIAL_SUFFIX):
            files.remove(files.join(folder, name))
    names = names or [*model_folder.NAMES, *model_card.own_card(folder)]  # a damaged folder lists no files
    files.remove_files(folder, [*names, _OPTIMIZER])
    files.remove_if_empty(folder)
