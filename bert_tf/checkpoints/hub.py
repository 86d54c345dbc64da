"""Models on the Hugging Face hub: model folders whose files are downloaded when they are asked for."""

import re

from bert_tf import InputError, log
from bert_tf.checkpoints.model_files import Locate
from bert_tf.checkpoints.model_folder import CONFIG


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII)) and ".ckpt" not in name


def locator(name: str) -> Locate:
    import huggingface_hub as hub

    try:
        listed = set(hub.list_repo_files(name))
    except Exception as error:  # its HTTP client's errors differ from release to release
        if not isinstance(hub.try_to_load_from_cache(name, CONFIG), str):
            raise InputError(
                f"{name} is neither a path here nor a model that the Hugging Face hub would give "
                f"({type(error).__name__}). Check the name and the connection; a private model needs HF_TOKEN."
            ) from error
        listed = set()  # offline, so the cache is all there is

    def locate(file: str) -> str | None:
        cached = hub.try_to_load_from_cache(name, file)
        if file not in listed:
            return cached if isinstance(cached, str) and not listed else None
        if not isinstance(cached, str) and file.endswith(".safetensors"):
            log.info(f"Downloading {name}.")
        try:
            return hub.hf_hub_download(name, file)
        except Exception as error:
            raise InputError(f"{file} of {name} could not be downloaded. Try again. ({error})") from error

    return locate
