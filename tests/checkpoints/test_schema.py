import numpy as np
import pytest

from bert_tf import InputError
from bert_tf.checkpoints import schema

SCHEMA = {
    "labels": tuple[str, ...],
    "scale": float | tuple[float, ...],
    "flag": bool | None,
    "tokens": dict[schema.Digits, schema.object_with(content=str, id=int | None)],
}


@pytest.mark.parametrize("scale", [1, 10**30, [1, 2.5], (np.float64(2),)])
def test_valid_fields_and_unknown_ones_come_back_unchanged(scale):
    fields = {"labels": ["a", "\ud800"], "scale": scale, "tokens": {"0": {"content": "a", "more": 1}}, "other": None}
    assert schema.checked(fields, SCHEMA, "x.json") == fields


def test_a_null_field_is_absent_and_asking_for_it_names_the_file():
    fields = schema.checked({"labels": None, "flag": False}, SCHEMA, "x.json")
    assert fields == {"flag": False}
    with pytest.raises(InputError, match=r"x\.json lacks the field 'labels'"):
        fields["labels"]


@pytest.mark.parametrize(
    ("name", "value", "detail"),
    [
        ("labels", ["a", 1], r"Expected `str`, got `int` - at `\$\[1\]`"),
        ("scale", "2", "got `str`"),
        ("tokens", {"-1": {"content": "a"}}, "matching regex"),
        ("tokens", {"1": {"id": 1}}, "missing required field `content`"),
    ],
)
def test_an_error_names_the_file_and_the_field(name, value, detail):
    with pytest.raises(InputError, match=rf"x\.json: the field '{name}' has the wrong form.*{detail}"):
        schema.checked({name: value}, SCHEMA, "x.json")
