"""Reads what a tokenizer.json needs from SentencePiece's own file, a protobuf message."""

import base64
import struct
from typing import NamedTuple

from bert_tf import InputError, files
from bert_tf.checkpoints import protobuf_fields

# Field numbers and values in sentencepiece_model.proto:
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3  # of the model
_TEXT, _SCORE, _KIND = 1, 2, 3  # of a piece
_ALGORITHM, _CHARACTER_MAP = 3, 2  # of the trainer's and the normalizer's settings
_UNIGRAM, _UNKNOWN, _CONTROL = b"\1", b"\2", b"\3"


class SentencePieceModel(NamedTuple):
    entries: list[tuple[str, float]]  # each piece and its score, in order of id
    unk_id: int
    control_ids: list[int]  # of pieces such as [CLS]
    character_map: str  # the normalizer's table in base64, or "" if there is none


def read(path: str) -> SentencePieceModel:
    content = files.read_bytes(path)

    def message(start: int, stop: int) -> dict[int, bytes]:
        return {number: content[body:end] for number, _, body, end in protobuf_fields.fields(content, start, stop)}

    try:
        parts: dict[int, list[dict[int, bytes]]] = {_PIECES: [], _TRAINER: [], _NORMALIZER: []}
        for number, _, body, end in protobuf_fields.fields(content, 0, len(content)):
            if number in parts:
                parts[number].append(message(body, end))
        pieces, (trainer,), (normalizer,) = parts.values()  # the settings come last, so a file cut short lacks them
        entries = [(piece[_TEXT].decode(), struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0]) for piece in pieces]
        unk_id = [piece.get(_KIND) for piece in pieces].index(_UNKNOWN)
    except (ValueError, KeyError, struct.error) as error:
        raise InputError(f"{path} is cut short, or is not a SentencePiece model. Copy or download it again.") from error
    if trainer.get(_ALGORITHM, _UNIGRAM) != _UNIGRAM:
        raise InputError(f"{path} is not a unigram model, so bert-tf would give it the wrong ids. Use another model.")
    control_ids = [index for index, piece in enumerate(pieces) if piece.get(_KIND) == _CONTROL]
    return SentencePieceModel(
        entries, unk_id, control_ids, base64.b64encode(normalizer.get(_CHARACTER_MAP, b"")).decode()
    )
