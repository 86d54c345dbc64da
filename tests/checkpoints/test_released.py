"""Other tokenizers than BERT's, and the ways of RoBERTa and ALBERT, against toy models that transformers makes."""

import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import bert_tf
from bert_tf.checkpoints import resolving
from bert_tf.distribute import devices
from bert_tf.errors import InputError
from bert_tf.export import exporting
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.pretraining.recipes import RECIPES
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.relation import marked_text
from bert_tf.tasks.tagging import tag_words
from bert_tf.tasks.tagging.splitting import Splitter
from bert_tf.text.knowledge import Knowledge
from tests import toys
from tests.checkpoints.conftest import agrees, edited

TEXTS = [
    "The film's good.",
    "  Ann\tleft  Oslo \n",
    "他住在“南京”附近。",
    "Café ``ﬁlm'' 😀!",
    "",
    ("Who left?", "Ann left."),
]


@pytest.fixture(params=["Roberta", "Albert", "XLMRoberta", "Bert", "MPNet", "ModernBert"])
def family(request):
    return request.param


@pytest.fixture
def tokenizer(made, family):
    return bert_tf.Tokenizer.from_pretrained(made(family))


def encoded(tokenizer):
    return [tokenizer.encode(*([text] if isinstance(text, str) else text)) for text in TEXTS]


def test_ids_segments_and_offsets_are_transformers(oracle, made, family, tokenizer):
    for ours, theirs in zip(
        encoded(tokenizer), oracle("released.encode", model=made(family), texts=TEXTS), strict=True
    ):
        assert (ours.ids, ours.segment_ids) == (theirs["input_ids"], theirs.get("token_type_ids", [0] * len(ours.ids)))
        assert list(map(list, ours.offsets)) == theirs["offset_mapping"]


def test_robertas_older_files_and_its_prefix_space_are_read(oracle, made, tmp_path):
    edited(made("Roberta"), tmp_path, "tokenizer_config.json", add_prefix_space=True)
    expected = oracle("released.encode", model=tmp_path, texts=TEXTS)
    model = json.loads((tmp_path / "tokenizer.json").read_bytes())["model"]
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    (tmp_path / "merges.txt").write_text(
        "\r\n".join(["#version: 0.2", *map(" ".join, model["merges"]), ""]), "utf-8-sig"
    )
    ours = encoded(bert_tf.Tokenizer.from_pretrained(tmp_path))
    assert [own.ids for own in ours] == [theirs["input_ids"] for theirs in expected]
    assert ours[0].offsets[1][0] == 0 and ours[0].offsets[-2] == (15, 16)


def test_any_text_gives_ordered_offsets_and_no_special_token(tokenizer):
    parts = st.sampled_from([*tokenizer.special.values(), " ", "\u0301", "\ud800", "▁", "\x1c", "''", "南"]) | st.text(
        max_size=3
    )

    @settings(max_examples=60)
    @given(st.lists(parts).map("".join))
    def check(text):
        ids, offsets = tokenizer.ids_and_offsets(text)
        assert {tokenizer.vocabulary[i] for i in ids} & {*tokenizer.special.values()} <= {
            tokenizer.special["unk_token"]
        }
        assert len(ids) == len(offsets) and all(0 <= start <= end <= len(text) for start, end in offsets)
        assert all(list(edges) == sorted(edges) for edges in zip(*offsets, strict=True))
        covered = {place for start, end in offsets for place in range(start, end)}
        assert covered >= {place for place, character in enumerate(text) if character.isalpha() and character.isascii()}

    check()


def test_a_tokenizer_can_go_to_another_process(tokenizer):
    copy, typed = pickle.loads(pickle.dumps(tokenizer)), tokenizer.special["sep_token"]
    assert encoded(copy) == encoded(tokenizer) and copy.ids(typed) == tokenizer.ids(typed) != [tokenizer.sep_id]


def test_word_starts(tokenizer):
    ids = np.array(tokenizer.ids(" zebra, quiz南"))
    words = np.split(ids, np.flatnonzero(tokenizer.starts_word[ids]))[1:]
    assert len(words) == 4 and ["".join(map(tokenizer.readable, own)).strip() for own in words[:3]] == [
        "zebra",
        ",",
        "quiz",
    ]


def test_an_albert_of_our_own_opens_in_transformers_with_its_wordpiece(oracle, tmp_path):
    model = toys.model(**dataclasses.asdict(RECIPES["albert"].adapt_config(toys.CONFIG)))
    model.save(tmp_path)
    assert agrees(oracle, model, tmp_path, "AlbertForPreTraining")
    tuned = Model(
        Classification(labels=("a", "b"), max_seq_length=9),
        resolving.resolve(tmp_path),
        devices.choose(distribution_strategy="off"),
    )
    tuned.restore(resolving.resolve(tmp_path), allow_new=True)
    tuned.save(tmp_path)
    assert agrees(oracle, tuned, tmp_path, "AlbertForSequenceClassification")


@pytest.mark.parametrize(
    ("next_sentence", "activation", "architecture"),
    [(True, "gelu", "BertForPreTraining"), (False, "relu", "BertForMaskedLM")],
)
def test_heads_that_roberta_lacks_are_written_as_berts(oracle, made, tmp_path, next_sentence, activation, architecture):
    start = resolving.resolve(made("Roberta"))
    start.config = dataclasses.replace(start.config, hidden_act=activation, initializer_range=0.2)
    model = Model(
        Pretraining(max_seq_length=9, next_sentence=next_sentence), start, devices.choose(distribution_strategy="off")
    )
    model.save(tmp_path)
    assert agrees(oracle, model, tmp_path, architecture)
    assert resolving.resolve(tmp_path).config == model.config


def test_robertas_masked_lm_is_not_run_with_another_activation(made, tmp_path, caplog):
    weights = resolving.resolve(edited(made("Roberta"), tmp_path, "config.json", hidden_act="relu")).weights
    assert "masked_lm.bias" not in weights and "left out" in caplog.text


def test_a_typed_mask_is_filled_as_in_transformers(oracle, made, family, tokenizer):
    text, mask = "The [MASK] was good.", tokenizer.vocabulary[tokenizer.mask_id]
    ids = oracle("tokenize", model=made(family), text=text.replace("[MASK]", mask))
    logits = oracle("forward", model=made(family), architecture=f"{family}ForMaskedLM", inputs={"input_ids": [ids]})
    odds = np.exp(logits["logits"][0][ids.index(tokenizer.mask_id)])
    (guesses,) = bert_tf.load(made(family)).predict([text])[0]["masks"]
    assert_allclose([guess["score"] for guess in guesses], np.sort(odds)[:-6:-1] / odds.sum(), atol=1e-5)
    assert tokenizer.readable(tokenizer.ids(" film")[0]) == " film"


def test_pairs_fill_their_length_exactly(oracle, made, family, tokenizer):
    first, second = "Who left the good film? " * 3, "Ann left Oslo. " * 9
    (theirs,) = oracle(
        "released.encode", model=made(family), texts=[[first[:3], second]], truncation=True, max_length=15
    )
    task = Classification(labels=("a", "b"), max_seq_length=15)
    assert (
        task.featurize([{"text": first[:3], "text_pair": second}], tokenizer).tokens["input_ids"].tolist()
        == theirs["input_ids"]
    )
    choices = MultipleChoice(max_seq_length=15).featurize([{"context": first, "choices": [second, first]}], tokenizer)
    assert choices.lengths.tolist() == [30] and choices.tokens["position_ids"].max() == 14
    for length in (8, 21):
        windows = QuestionAnswering(max_seq_length=length).featurize(
            [{"question": first, "context": second}], tokenizer
        )
        assert windows.lengths.max() == length


@pytest.mark.parametrize("answer", ["Oslo", "南京", "Café"])
def test_an_answers_tokens_decode_to_the_answer(tokenizer, answer):
    context = "😀  The film\nwas good. Ann left Oslo, 他住在“南京”附近 and the  Café."
    task, row = QuestionAnswering(max_seq_length=28, doc_stride=4), {"question": "Who?", "context": context}
    examples = task.featurize_labelled([row | {"answer": answer}], tokenizer, training=True)
    logits = np.zeros((len(examples), 28, 2))
    for window, (start, end) in enumerate(examples.fields["answer_positions"]):
        logits[window, start, 0] = logits[window, end, 1] = 9
    (found,) = task.decode(examples, {"logits": logits}, tokenizer)
    assert (found["answer"], found["start"]) == (answer, context.index(answer))


def test_an_answer_is_never_white_space(made):
    tokenizer, task = bert_tf.Tokenizer.from_pretrained(made("Roberta")), QuestionAnswering(max_seq_length=16)
    examples = task.featurize([{"question": "?", "context": "a\n\nb"}], tokenizer)
    logits = np.zeros((1, 16, 2))
    logits[0, 5, 0], logits[0, 6:8, 1] = 9, (9, 8)  # best of all: the two line ends
    (found,) = task.decode(examples, {"logits": logits}, tokenizer)
    assert (found["answer"], found["start"], found["end"]) == ("b", 3, 4)


@pytest.mark.parametrize("family", ["Roberta", "Albert", "XLMRoberta"])
def test_given_words_raw_text_and_marked_text_all_get_their_spaces(oracle, made, family, tokenizer):
    words, options = ["Ann", "left", "Oslo", ",", "南", "京"], {"loading": {"add_prefix_space": True}}
    (theirs,) = oracle("released.encode", model=made(family), texts=[words], is_split_into_words=True, **options)
    for sentence in tag_words.sentences([{"words": words}, {"text": "Ann  left Oslo,南京"}], tokenizer, Splitter()):
        assert sentence.words == words
        assert [piece for word in sentence.pieces for piece in word] == theirs["input_ids"][1:-1]
    text, markers = marked_text.marked_text({"text": "<e1>Ann</e1> left <e2>Oslo</e2>"}, ""), [-1, -2, -3, -4]
    ann, left, oslo = sentence.pieces[:3]
    assert marked_text.mark([text], tokenizer, markers, 40)[0].ids == [-1, *ann, -2, *left, -3, *oslo, -4]


def test_what_needs_wordpiece_says_so(cli, made, family, tokenizer, tmp_path):
    start = resolving.resolve(made(family))
    task = Classification(labels=("a", "b"), knowledge_file=Knowledge("facts"))
    for attempt in (
        lambda: exporting.export(start, str(tmp_path / "out"), "google"),
        lambda: exporting.export(start, str(tmp_path / "out"), text_signature=True),
        lambda: resolving.complete(start, vocabulary=toys.VOCABULARY),
        lambda: resolving.complete(start, do_lower_case=not tokenizer.do_lower_case),
        lambda: task.featurize([{"text": "Ann"}], tokenizer),
    ):
        with pytest.raises(InputError, match="needs a WordPiece vocabulary"):
            attempt()
    assert "needs a WordPiece" in cli("vocab", model=made(family), words="mrna", output_dir=tmp_path, status=2).err


@pytest.mark.parametrize(
    ("kind", "file", "change", "message"),
    [
        ("Albert", "config.json", {"num_hidden_groups": 2}, "num_hidden_groups"),
        ("Albert", "tokenizer.json", {"model": {}}, "spiece.model"),
        ("Bert", "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "code of its own"),
        ("Bert", "tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Own", None]}}, "code of its own"),
        ("Bert", "tokenizer.json", {"post_processor": None}, "a token before a text"),
        ("Bert", "tokenizer.json", {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "x"}}, "do not fit"),
        ("Bert", "tokenizer.json", {"pre_tokenizer": {"type": "Unheard"}}, "do not fit"),
        ("Roberta", "tokenizer.json", {"added_tokens": [{"id": 400, "content": "mrna"}]}, "'mrna' has a wrong id"),
        ("Roberta", "tokenizer.json", {"model": {"vocab": {"a": 9}, "merges": [["a", "b"]]}}, "do not fit"),
    ],
)
def test_a_variant_that_would_run_wrongly_is_refused(made, tmp_path, kind, file, change, message):
    with pytest.raises(InputError, match=message):
        resolving.resolve(edited(made(kind), tmp_path, file, **change))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("Albert", {"keep_accents": True, "do_lower_case": False}),
        ("Albert", {"add_prefix_space": False}),
        ("Roberta", {"content": "ilm's", "special": True}),
        ("ModernBert", {"content": "ilm's"}),
    ],
)
def test_options_and_added_tokens_act_as_in_transformers(oracle, made, tmp_path, kind, change):
    plain = bert_tf.Tokenizer.from_pretrained(made(kind))
    if "content" in change:
        change = {"added_tokens_decoder": {len(plain.vocabulary): change}}
    ours = encoded(bert_tf.Tokenizer.from_pretrained(edited(made(kind), tmp_path, "tokenizer_config.json", **change)))
    assert [own.ids for own in ours] == [
        own["input_ids"] for own in oracle("released.encode", model=tmp_path, texts=TEXTS)
    ]
    assert ours != encoded(plain)


def test_xlm_robertas_spaces_are_transformers_whatever_its_file_says(oracle, made, tmp_path):
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    ours = encoded(
        bert_tf.Tokenizer.from_pretrained(edited(made("XLMRoberta"), tmp_path, "tokenizer.json", pre_tokenizer=spaces))
    )
    assert [own.ids for own in ours] == [
        own["input_ids"] for own in oracle("released.encode", model=tmp_path, texts=TEXTS)
    ]


def test_a_classifiers_own_layer_wins_over_a_pooler_that_was_left_in_the_file(made, tmp_path):
    path = shutil.copytree(made("Roberta", "ForSequenceClassification"), tmp_path / "m") / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    stale = {f"roberta.pooler.dense.{end}": 0 * tensors[f"classifier.dense.{end}"] for end in ("weight", "bias")}
    safetensors.numpy.save_file(tensors | stale, path)
    assert_allclose(
        resolving.resolve(path.parent).weights["encoder.pooler.dense.bias"], tensors["classifier.dense.bias"]
    )


def test_transformers_gives_a_saved_model_the_segments_that_it_was_trained_with(oracle, made, tmp_path):
    model, pair = bert_tf.load(made("Albert", "ForSequenceClassification")), ("Who left?", "Ann left.")
    model.save(tmp_path)
    (logits,) = oracle(
        "released.each_alone", model=tmp_path, architecture="AlbertForSequenceClassification", rows=[pair]
    )
    assert_allclose(list(model.predict([pair])[0]["scores"].values()), softmax(logits), atol=1e-5)
