"""Loads TensorFlow with process-wide settings, which are a command's to make and not a library's."""

import ctypes
import importlib
import os
import platform
import sys

from bert_tf.progress import silenced_stderr

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # of malloc.h


def start_tensorflow(long_rows: bool = False) -> None:
    """With `long_rows`, turns on oneDNN, which TensorFlow does only on some processors.

    Its attention products are twice as fast as the default's, but it prepares anew for each shape, and on short
    rows that costs more than it saves.
    """
    if "tensorflow" in sys.modules:
        return
    _keep_freed_memory()
    if long_rows and platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        with silenced_stderr():  # its libraries announce themselves as they load, before they read the log level
            importlib.import_module("tensorflow")


def _keep_freed_memory() -> None:
    """Each step allocates the tensors that the last one freed. glibc would hand them back to the kernel in between."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)
        if (os.cpu_count() or 1) <= 8:  # only the main arena keeps large blocks, but many threads would queue for it
            libc.mallopt(_M_ARENA_MAX, 1)
