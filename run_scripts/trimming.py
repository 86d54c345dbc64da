"""The flag --trim_vocabulary, which `distill` and `export` share."""

from collections.abc import Iterator

from absl import flags

from data_prep.corpus.sample import sentences


def define_flag(values: flags.FlagValues, whose: str) -> None:
    purpose = f"Cut {whose} vocabulary to what text like this needs: files or folders, as `prepare` reads them."
    flags.DEFINE_string("trim_vocabulary", None, purpose, values)


def sample(values: flags.FlagValues) -> Iterator[str] | None:
    if values.trim_vocabulary is None:
        return None
    return sentences(values.trim_vocabulary, "--trim_vocabulary", values.encoding, values.text_column)
