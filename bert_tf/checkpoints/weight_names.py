"""Translates our names for weights to and from another library's."""

import re
from collections.abc import Mapping

import numpy as np

Weights = dict[str, np.ndarray]
POOLER = "encoder.pooler.dense.kernel"  # the weight that every family's pooler has
_PYTORCH_ENDS = {"kernel": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}


class NameTable:
    """Takes {our prefix: their prefix} and {our suffix: their suffix}. In a prefix, # is a block's number."""

    def __init__(self, starts: Mapping[str, str], ends: Mapping[str, str] = _PYTORCH_ENDS) -> None:
        self._theirs = {ours: theirs for ours, theirs in starts.items() if not ours.endswith(".")}
        for ours, theirs in starts.items():
            if ours.endswith("."):
                leaves = ("gamma", "beta") if ours.endswith("norm.") else ("kernel", "bias")
                self._theirs |= {ours + leaf: theirs + ends[leaf] for leaf in leaves}
        self._ours = {theirs: ours for ours, theirs in self._theirs.items()}

    def theirs(self, name: str) -> str:
        return self._translate(name, self._theirs)

    def knows(self, name: str) -> bool:
        return name in self._theirs or re.sub(r"\d+", "#", name, count=1) in self._theirs

    def has_their_prefix(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._ours)

    def ours(self, name: str) -> str:
        return self._translate(name, self._ours)

    @staticmethod
    def _translate(name: str, table: dict[str, str]) -> str:
        number = re.search(r"\d+", name)
        translated = table.get(name) or table.get(re.sub(r"\d+", "#", name, count=1), name)
        return translated.replace("#", number[0]) if number else translated
