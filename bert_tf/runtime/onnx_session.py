"""Runs an ONNX file on ONNX Runtime's CPU kernels."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator

import google_crc32c
import loky
import psutil

from bert_tf import InputError, files
from bert_tf.checkpoints.onnx_weights import without_weights
from bert_tf.tasks.examples import Arrays

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime otherwise sends telemetry once it is imported

SKIPS_PADDING = "skips_padding"  # in the metadata of a graph that leaves out tokens whose input_mask is -1
_CHUNK_BYTES = 1 << 18  # bytes to checksum at once, few enough to stay in the processor's cache


class Session:
    """Memory-maps the file's weights, so a call raises an error if the file has been overwritten.

    Args:
        checksum: The file's CRC-32C, if its export recorded one.
        private: Run a temporary copy, which takes longer to start but does not depend on the file.
    """

    def __init__(self, path: str, checksum: int | None = None, private: bool = False) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise InputError(f"Running {path} needs ONNX Runtime. Run `pip install onnxruntime`.") from error

        options = onnxruntime.SessionOptions()
        # ONNX Runtime's default ignores a container's limit.
        options.intra_op_num_threads = min(filter(None, [loky.cpu_count(), psutil.cpu_count(logical=False)]))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # a thread that waits frees its core
        options.log_severity_level = 4  # its errors come as exceptions too
        with (_private_copy if private and not files.is_remote(path) else files.local_copy)(path) as local:
            self._path, self._file = path, os.open(local, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file)
            self._first_state = self._file_state()
            if checksum is not None and _checksum(local) != checksum:
                raise InputError(
                    f"{path} is damaged, or is not the graph that the bert_tf.json beside it was written with. Copy "
                    'the whole export again. If you changed the graph on purpose, delete "graph_crc32c" from that file.'
                )
            try:
                folder = os.path.dirname(local := os.path.realpath(local))  # ONNX Runtime follows no link out of it
                options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
                self._session = onnxruntime.InferenceSession(without_weights(local), options, ["CPUExecutionProvider"])
            except Exception as error:  # ONNX Runtime's errors share no narrower base class
                raise InputError(
                    f"ONNX Runtime cannot open {path} ({error}). Copy it again if it is damaged, or upgrade "
                    "onnxruntime."
                ) from error
        self.widths = {output.name: output.shape[-1] for output in self._session.get_outputs()}
        self.skips_padding = SKIPS_PADDING in self._session.get_modelmeta().custom_metadata_map

    def __call__(self, inputs: Arrays) -> Arrays:
        if self.skips_padding:
            inputs = inputs | {"input_mask": 2 * inputs["input_mask"] - 1}
        self._check_unchanged()  # reading past the end of a truncated file would kill the process
        outputs = self._session.run(None, inputs)
        self._check_unchanged()
        return dict(zip(self.widths, outputs, strict=True))

    def _file_state(self) -> tuple[int, int]:
        """Returns the size and time of the opened file, even if another file has since taken its name."""
        status = os.fstat(self._file)
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._file_state() != self._first_state:
            raise InputError(f"{self._path} was written over while it was in use. Load the model again.")


@contextlib.contextmanager
def _private_copy(path: str) -> Iterator[str]:
    """Yields a temporary copy. It stays mapped after it is deleted, so even a killed process leaves no file."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            copy = shutil.copyfile(path, os.path.join(folder, "model.onnx"))
        except OSError as error:
            raise InputError(
                f"{path} could not be copied to {folder} to run it ({error}). Set TMPDIR to a folder with room for it."
            ) from error
        yield copy


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = google_crc32c.extend(checksum, chunk)
    return checksum
