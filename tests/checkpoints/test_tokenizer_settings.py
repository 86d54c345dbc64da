"""Each setting of transformers' tokenizer files gives transformers' inputs, or stops the load."""

import dataclasses
import json
import pickle
import shutil

import pytest

from bert_tf.checkpoints import model_folder, tokenizer_files
from bert_tf.checkpoints.families import registry
from bert_tf.checkpoints.model_files import in_folder
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.tasks.examples import encode_texts
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.tagging import pieces
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys
from tests.checkpoints.conftest import edited

OPTIONS, COMBINED = "tokenizer_config.json", "tokenizer.json"
ROWS = [["a b c d e f g h i j k l m"], ["the film", "good ?"], ["a b c d e f g h i j k", "good film"]]
ADDED = [
    ["<user> posted [URL] today, [url] and x[URL]y"],
    ["COVID-19 and a Heart Attack", "precovid-19s"],
    ["zorbix helps zorbixes, as <E1>good<e1> goods"],
]
NO_SEGMENTS = ["input_ids", "attention_mask"]


@pytest.fixture
def plain(tmp_path):
    """A BERT's config and tokenizer, as transformers 4 wrote them."""
    (folder := tmp_path / "plain").mkdir()
    config = toys.CONFIG.fields() | {"model_type": "bert", "vocab_size": 100, "transformers_version": "4.30.2"}
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer_files.write(str(folder), WordPieceTokenizer(toys.VOCABULARY), 40, combined=True)
    return folder


def inputs(tokenizer, rows, max_length):
    examples = encode_texts(
        [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows], tokenizer, max_length, None
    )
    pairs = zip(examples.split("input_ids"), examples.split("segment_ids"), strict=True)
    return [[ids.tolist(), segments.tolist()] for ids, segments in pairs]


def agreed_inputs(oracle, folder, rows=ROWS, max_length=10):
    """Ours are transformers', as they are again from a saved copy and in another process."""
    expected, start = oracle("settings.inputs", model=folder, rows=rows, max_length=max_length), resolve(folder)
    assert inputs(start.tokenizer, rows, max_length) == expected
    assert inputs(pickle.loads(pickle.dumps(start.tokenizer)), rows, max_length) == expected
    copy, has_weights = folder.with_name("copy"), (folder / "model.safetensors").exists()
    model_folder.write(
        str(copy),
        dataclasses.replace(start, settings={}, read_weights=start.read_weights if has_weights else dict),
        None,
        {},
    )
    assert inputs(resolve(copy).tokenizer, rows, max_length) == expected
    assert oracle("settings.inputs", model=copy, rows=rows, max_length=max_length) == expected
    return expected


def test_added_tokens_get_transformers_ids(oracle, plain, said):
    tokens = {"plain": ["[URL]", "<user>", "covid-19", "heart attack"], "special": ["<E1>"], "whole_words": ["zorbix"]}
    oracle("settings.add_tokens", model=plain, folder=plain, **tokens)
    found, first = agreed_inputs(oracle, plain, ADDED, 40), len(toys.VOCABULARY)
    assert {index for ids, _ in found for index in ids} >= set(range(first, first + 6))
    assert "added tokens" not in said()
    assert (8, 20) in resolve(plain).tokenizer.encode("A grave Heart Attack.").offsets


def test_a_tagger_keeps_added_tokens_whole_and_cuts_words_into_their_inner_pieces(oracle, plain):
    oracle(
        "settings.add_tokens", model=plain, folder=plain, plain=["[URL]", "heart attack"], special=[], whole_words=[]
    )
    tokenizer, text = resolve(plain).tokenizer, "a [URL], the Heart Attack."
    task = Tagging.from_checkpoint(
        toys.stored({"architecture": "BertForTokenClassification"}, {"classifier.bias": [0, 0]})
    )
    assert task.featurize([{"text": text}], tokenizer).tokens["input_ids"].tolist() == oracle(
        "tokenize", model=plain, text=text
    )
    assert toys.task_for(Tagging, [{"words": ["good", "film"], "tags": ["B-X", "O"]}]).keeps_added_tokens
    assert pieces.in_context([("film", "s")], tokenizer) == [[toys.VOCABULARY.index("##s")]]


def test_the_added_tokens_of_transformers_4s_files_get_its_ids(oracle, plain):
    (plain / COMBINED).unlink()
    first = len(toys.VOCABULARY)
    (plain / "added_tokens.json").write_text(json.dumps({"[URL]": first, "heart attack": first + 1, "<E1>": first + 2}))
    (plain / "special_tokens_map.json").write_text(
        json.dumps({"additional_special_tokens": ["<E1>", "good", "<user>"]})
    )
    assert {index for ids, _ in agreed_inputs(oracle, plain, ADDED, 40) for index in ids} >= set(
        range(first, first + 4)
    )


@pytest.mark.parametrize(
    ("options", "version", "has_segments"),
    [
        ({}, "5.1.0", True),
        ({"model_input_names": NO_SEGMENTS}, "4.30.2", False),
        ({"tokenizer_class": "DistilBertTokenizer"}, "4.30.2", False),
        ({"tokenizer_class": "TokenizersBackend"}, "5.1.0", False),
        (
            {"tokenizer_class": "TokenizersBackend", "model_input_names": [*NO_SEGMENTS, "token_type_ids"]},
            "5.1.0",
            True,
        ),
    ],
)
def test_segments_are_fed_only_if_the_tokenizer_gives_them(oracle, plain, tmp_path, options, version, has_segments):
    folder = edited(plain, tmp_path / "edited", OPTIONS, **options)
    folder = edited(folder, tmp_path / "model", "config.json", transformers_version=version)
    assert agreed_inputs(oracle, folder)[1][1] == [0] * 4 + [int(has_segments)] * 3


def test_a_model_that_transformers_4_saved_saw_segments(plain, tmp_path):
    folder = edited(plain, tmp_path / "model", OPTIONS, tokenizer_class="PreTrainedTokenizerFast")
    assert resolve(folder).tokenizer.encode("a", "b").segment_ids == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (OPTIONS, {"truncation_side": "left"}),
        (COMBINED, {"truncation": {"direction": "Left", "max_length": 30, "strategy": "LongestFirst", "stride": 0}}),
    ],
)
def test_a_text_is_cut_on_the_models_side(oracle, plain, tmp_path, file, changes):
    ids, _ = agreed_inputs(oracle, edited(plain, tmp_path / "model", file, **changes))[0]
    assert "".join(toys.VOCABULARY[index] for index in ids) == "[CLS]fghijklm[SEP]"


@pytest.mark.parametrize(
    "changes",
    [
        {"normalizer": None},
        {
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": False,
                "lowercase": False,
            }
        },
        {"pre_tokenizer": None},
    ],
)
def test_a_file_that_is_run_as_it_is_gains_no_step_of_berts(oracle, plain, tmp_path, changes):
    options = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": [*NO_SEGMENTS, "token_type_ids"]}
    folder = edited(edited(plain, tmp_path / "edited", OPTIONS, **options), tmp_path / "model", COMBINED, **changes)
    rows = [["The film 南京"]]
    assert agreed_inputs(oracle, folder, rows) != inputs(resolve(plain).tokenizer, rows, 10)


def test_no_post_processor_is_refused_unless_the_class_brings_its_own(oracle, plain, tmp_path):
    folder = edited(plain, tmp_path / "model", COMBINED, post_processor=None)
    assert agreed_inputs(oracle, folder)[0][0][0] == toys.VOCABULARY.index("[CLS]")
    with pytest.raises(InputError, match="post_processor"):
        resolve(edited(folder, tmp_path / "bare", OPTIONS, tokenizer_class="PreTrainedTokenizerFast"))


def test_tokenizer_json_comes_before_another_vocab_txt(oracle, plain, said):
    (plain / "vocab.txt").write_text("\n".join([*toys.VOCABULARY[:5], *toys.VOCABULARY[:4:-1]]), "utf-8")
    agreed_inputs(oracle, plain)
    assert "vocab.txt differs from tokenizer.json" in said()


def test_the_special_tokens_map_names_the_tokens_around_a_text(oracle, made, tmp_path):
    folder = shutil.copytree(made("XLMRoberta"), tmp_path / "model")
    (folder / "special_tokens_map.json").write_text(
        json.dumps({"bos_token": "<pad>", "cls_token": {"content": "<pad>"}})
    )
    assert agreed_inputs(oracle, folder, ROWS[:2])[0][0][0] == 1


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (OPTIONS, {"normalization": True}),
        (OPTIONS, {"do_something_new": False}),
        (OPTIONS, {"fast_tokenizer_files": ["tokenizer.4.0.json"]}),
        (OPTIONS, {"fix_mistral_regex": True}),
        (OPTIONS, {"init_inputs": ["other.txt"]}),
        (OPTIONS, {"truncation_side": "middle"}),
        (OPTIONS, {"model_input_names": ["input_ids", "bbox"]}),
        (OPTIONS, {"split_special_tokens": True, "extra_special_tokens": ["<E1>"]}),
        (COMBINED, {"post_normalizer": {}}),
    ],
)
def test_a_setting_that_we_do_not_run_stops_the_load(plain, tmp_path, file, changes):
    with pytest.raises(InputError, match=f"{file} sets {next(iter(changes))}"):
        resolve(edited(plain, tmp_path / "model", file, **changes))


def test_harmless_settings_leave_berts_own_tokenizer(oracle, plain, tmp_path):
    usual = {"do_basic_tokenize": True, "never_split": None, "max_length": 5, "stride": 0, "padding_side": "left"}
    usual |= {"truncation_side": "right", "extra_special_tokens": {}, "name_or_path": "a/b", "bos_token": "<s>"}
    agreed_inputs(oracle, folder := edited(plain, tmp_path / "model", OPTIONS, **usual))
    assert isinstance(resolve(folder).tokenizer, WordPieceTokenizer)


def test_our_earlier_folders_keep_the_layout_that_they_were_trained_with(plain, tmp_path):
    folder = edited(plain, tmp_path / "model", OPTIONS, truncation_side="left", model_input_names=NO_SEGMENTS, odd=1)
    (folder / "bert_tf.json").write_text("{}")
    tokenizer, _ = tokenizer_files.read(in_folder(str(folder)), registry.tokenizer_rebuilders())
    assert inputs(tokenizer, ROWS, 10) == inputs(resolve(plain).tokenizer, ROWS, 10)


def test_a_model_fills_its_own_mask(oracle, made):
    folder, task, text = made("Roberta"), Pretraining(), "The film was <mask>. Ann <mask> Oslo"
    tokenizer, expected = resolve(folder).tokenizer, oracle("tokenize", model=folder, text=text)
    for own in (text, text.replace("<mask>", "[MASK]", 1)):
        examples = task.featurize([{"text": own}], tokenizer)
        assert [ids.tolist() for ids in examples.split("input_ids")] == [expected] * task.row_format.count_sequences(
            {"text": own}
        )
        assert [expected[place] for (place,) in examples.fields["masked_lm_positions"]] == [tokenizer.mask_id] * 2
    with pytest.raises(InputError, match=r"no \[MASK\] in"):
        task.featurize([{"text": text}], WordPieceTokenizer(toys.VOCABULARY))
