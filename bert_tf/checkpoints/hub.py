"""Models on the Hugging Face hub: model folders whose files are downloaded when they are asked for."""

import concurrent.futures
import contextlib
import re
import threading
from pathlib import Path
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.checkpoints.model_files import Locate

_PATIENCE_WITH_A_COPY = 3  # seconds
_MIRROR = "HF_ENDPOINT names a mirror of the hub, where it is blocked"


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII)) and ".ckpt" not in name


def locator(name: str) -> Locate:
    """All files come from one commit: the hub's newest or, if the hub does not answer, the cached one."""
    from huggingface_hub import constants, hf_hub_download

    cache = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    ref = cache / "refs/main"
    cached = cache / "snapshots" / ref.read_text().strip() if ref.is_file() else None
    try:
        info = _model_info(name, _PATIENCE_WITH_A_COPY if cached else min(constants.HF_HUB_ETAG_TIMEOUT, 300))
    except Exception as error:  # its HTTP client's errors differ from release to release
        return _from_cache(name, cached, type(error).__name__)
    listed = {sibling.rfilename for sibling in info.siblings}

    def locate(file: str) -> str | None:
        if file not in listed:
            return None
        is_weights = file.endswith(".safetensors")
        if is_weights and not (cache / "snapshots" / info.sha / file).exists():
            log.info(f"Downloading {name}.")
        try:
            path = hf_hub_download(name, file, revision=info.sha)
        except Exception as error:
            raise InputError(f"{file} of {name} could not be downloaded. Try again; {_MIRROR}. ({error})") from error
        # A download by commit leaves the branch where it was. It moves once there is a whole model to move to.
        if not cached or (is_weights and cached.name != info.sha):
            with contextlib.suppress(OSError, InputError):  # the cache may be read-only, or another load may be at it
                files.write_text(ref, info.sha)
        return path

    return locate


def _model_info(name: str, seconds: float) -> Any:
    """In a thread, since the client's timeout covers neither looking up a host nor trying its addresses in turn."""
    from huggingface_hub import HfApi

    answer: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def ask() -> None:
        try:
            answer.set_result(HfApi().model_info(name, timeout=seconds))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(seconds)


def _from_cache(name: str, snapshot: Path | None, cause: str) -> Locate:
    is_offline = cause == "OfflineModeIsEnabled"
    advice = "Unset HF_HUB_OFFLINE" if is_offline else f"Check the connection; {_MIRROR}"
    if not snapshot:
        raise InputError(
            f"{name} is neither a path here nor a model that the Hugging Face hub would give ({cause}). "
            f"Check the name; a private model needs HF_TOKEN. {advice}."
        )
    if not is_offline:
        log.info(f"The hub did not give {name} ({cause}), so the cached copy is used. HF_HUB_OFFLINE=1 skips the wait.")

    def locate(file: str) -> str | None:
        if file.endswith(".safetensors") and not any(snapshot.rglob("*.safetensors")):
            raise InputError(f"The cache lacks the weights of {name}, and the hub did not give them. {advice}.")
        return str(snapshot / file) if (snapshot / file).is_file() else None

    return locate
