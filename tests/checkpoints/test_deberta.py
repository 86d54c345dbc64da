"""What DeBERTa has beyond the other families: its settings, its released files and its SentencePiece model."""

import collections
import json
import shutil

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.modeling import deberta
from bert_tf.modeling.deberta_config import DebertaConfig
from bert_tf.runtime.model import Model
from bert_tf.runtime.onnx_session import SKIPS_PADDING
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.tagging import tag_words
from bert_tf.tasks.tagging.splitting import Splitter
from tests import toys
from tests.checkpoints.conftest import agrees, edited

CLASSIFIER = "ForSequenceClassification"
V2 = {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 4}
VARIANTS = {
    "v2": V2,
    "only_a_convolving_block": {"conv_kernel_size": 5, "num_hidden_layers": 1, "pooler_hidden_act": "tanh"},
    "own_layers_for_distances": {"share_att_key": False, "norm_rel_ebd": "none"},
    "c2p_without_buckets": {"pos_att_type": "c2p", "position_buckets": -1, "max_relative_positions": 5},
    "p2c_with_odd_buckets": {"pos_att_type": "p2c", "position_buckets": 5, "max_relative_positions": 6},
    "absolute": {"relative_attention": False, "position_biased_input": True, "type_vocab_size": 2, "embedding_size": 8},
}
TEXTS = [
    "The film's good.",
    "  Ann\tleft  Oslo \n",
    "他住在“南京”附近，很好。",
    "Café Cafe\u0301 ﬁlm Ｔｈｅ 😀! a\u200bb\u00a0c ▁",
    "",
    " ",
    ("Who left?", " Ann left."),
]


@pytest.fixture(scope="module")
def released(oracle, made, tmp_path_factory):
    folder = shutil.copytree(made("DebertaV2", vocab_size=48), tmp_path_factory.mktemp("released") / "model")
    oracle("deberta.as_released", folder=folder)
    return folder


def assert_same_tokens(oracle, tokenizer, folder):
    for text, theirs in zip(TEXTS, oracle("released.encode", model=folder, texts=TEXTS), strict=True):
        ours = tokenizer.encode(*([text] if isinstance(text, str) else text))
        assert (ours.ids, list(map(list, ours.offsets))) == (theirs["input_ids"], theirs["offset_mapping"])


@pytest.mark.parametrize(("count", "most"), [(256, 512), (256, 1024), (128, 512), (32, 128)])
def test_every_distance_falls_in_transformers_bucket(oracle, count, most):
    config = DebertaConfig(position_buckets=count, max_relative_positions=most)
    ours = deberta.buckets(config, np.arange(-2000, 2001))
    assert ours.tolist() == oracle("deberta.buckets", count=count, most=most, reach=2000)


def test_a_row_of_twice_v3s_buckets_gives_transformers_states(oracle, made):
    folder = made("DebertaV2", "Model", position_buckets=256, max_position_embeddings=512)
    inputs, encoder = toys.inputs([512], vocab_size=30), bert_tf.BertEncoder.from_pretrained(folder)
    theirs = oracle("hidden_states", model=folder, inputs=inputs)[-1]
    assert_allclose(encoder(inputs)["sequence_output"], theirs, atol=2e-5)

    distances = encoder.blocks[0].attention.distances
    distances._buckets[512 + 300] += 1  # the comparison would show a single distance in the wrong bucket
    assert np.abs(encoder(inputs)["sequence_output"].numpy() - theirs).max() > 1e-4


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_setting_acts_as_in_transformers_padded_packed_and_saved(oracle, made, variant, tmp_path):
    folder = made("DebertaV2", CLASSIFIER, **VARIANTS[variant])
    model = bert_tf.load(folder)._model
    model.save(tmp_path)
    assert agrees(oracle, model, tmp_path, "DebertaV2" + CLASSIFIER) and resolve(tmp_path).config == model.config

    inputs = toys.inputs((11, 1, 7), vocab_size=30)
    real = inputs["input_mask"] == 1
    expected = np.array(oracle("hidden_states", model=folder, inputs=inputs)[-1])[real]
    owners, positions = (own.astype("int32") for own in real.nonzero())
    packed = {name: inputs[name][real][None] for name in ("input_ids", "segment_ids")}
    packed |= {"position_ids": positions[None], "attention_mask": (owners[:, None] == owners)[None]}
    encoder, some = model.network.encoder, np.array([[12, 0, 11, 10]], "int32")
    assert_allclose(encoder(inputs)["sequence_output"].numpy()[real], expected, atol=2e-5)
    assert_allclose(encoder(packed)["sequence_output"][0], expected, atol=2e-5)
    assert_allclose(encoder(packed | {"output_positions": some})["sequence_output"], expected[some], atol=2e-5)


def test_bfloat16_stays_near_float32(made):
    folder, inputs = made("DebertaV2", CLASSIFIER, **V2), toys.inputs([20, 20], vocab_size=30)
    exact, rounded = (
        bert_tf.BertEncoder.from_pretrained(folder, dtype=dtype)(inputs)["sequence_output"].numpy()
        for dtype in ("float32", "mixed_bfloat16")
    )
    assert rounded.dtype.name == "bfloat16" and np.abs(rounded.astype("float32") - exact).max() < 0.15


def test_transformers_runs_a_mean_pooled_head_unless_distances_have_layers_of_their_own(oracle, made, tmp_path):
    task = Classification(labels=("no", "yes"), pairs=False, max_seq_length=30, mean_pooling=True)
    model = Model.to_train(task, resolve(made("DebertaV2", CLASSIFIER, **V2)), devices.for_serving(), seed=0)
    model.variables["classifier.kernel"].assign(20 * model.variables["classifier.kernel"].numpy())
    model.save(tmp_path)
    ours = [pytest.approx(answer["scores"], abs=2e-5) for answer in Predictor(model).predict(TEXTS[:3])]
    assert oracle("pipelines.classify", model=tmp_path, texts=TEXTS[:3]) == ours

    other = resolve(made("DebertaV2", CLASSIFIER, **VARIANTS["own_layers_for_distances"]))
    with pytest.raises(bert_tf.InputError, match="--layers=-1"):
        toys.task_for(Classification, [{"text": "a", "label": label} for label in "xy"], other, mean_pooling=True)


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "flags"), [({}, []), (V2, ["--nofuse"])])
def test_an_onnx_export_takes_any_length(made, cli, changes, flags, tmp_path):
    folder, texts = made("DebertaV2", CLASSIFIER, **changes), ["", "good", "Ann left Oslo. " * 9]
    cli("export", *flags, model=folder, output_dir=tmp_path, format="onnx")
    expected = [pytest.approx(answer["scores"], abs=1e-5) for answer in bert_tf.load(folder).predict(texts)]
    export = bert_tf.load(tmp_path)
    assert [answer["scores"] for answer in export.predict(texts)] == expected
    assert [export.predict([text])[0]["scores"] for text in texts] == expected
    graph = onnx.load(tmp_path / "model.onnx")
    counts = collections.Counter(node.op_type for node in graph.graph.node)
    skips_padding = SKIPS_PADDING in [entry.key for entry in graph.metadata_props]
    assert (counts["MultiHeadAttention"], skips_padding) == ((0, False) if flags else (2, True))


def test_a_release_gives_transformers_states_and_fills_no_masks(oracle, released, tmp_path):
    model = bert_tf.load(released)
    states = oracle("released.last_states", model=released, rows=[[text] for text in TEXTS[:4]])
    assert_allclose(model.embed(TEXTS[:4]), [np.mean(own, 0) for own in states], atol=2e-5)
    assert not any(name.startswith("masked_lm.") for name in resolve(released).weights)

    newer = edited(released, tmp_path, "config.json", legacy=False, architectures=["DebertaV2ForMaskedLM"])
    inputs = toys.inputs([9], vocab_size=30)
    theirs = oracle("forward", model=newer, architecture="DebertaV2ForMaskedLM", inputs=inputs)
    assert_allclose(bert_tf.load(newer)._model.network.serve(inputs)["logits"], theirs["logits"], atol=2e-5)


@pytest.mark.parametrize("options", [{}, {"do_lower_case": True, "split_by_punct": True, "add_prefix_space": False}])
def test_an_spm_model_gives_transformers_ids_and_offsets_also_once_saved(oracle, released, options, tmp_path):
    start = edited(released, tmp_path / "start", "tokenizer_config.json", **options)
    tokenizer = bert_tf.Tokenizer.from_pretrained(start)
    assert_same_tokens(oracle, tokenizer, start)
    bert_tf.load(start).save(tmp_path / "saved")
    assert_same_tokens(oracle, tokenizer, tmp_path / "saved")
    assert_same_tokens(oracle, bert_tf.Tokenizer.from_pretrained(tmp_path / "saved"), start)


def test_the_files_of_transformers_4_and_5_give_its_ids(oracle, made, released, tmp_path):
    assert_same_tokens(oracle, bert_tf.Tokenizer.from_pretrained(made("DebertaV2")), made("DebertaV2"))
    oracle("save_again", model=released, architecture="DebertaV2Model", folder=tmp_path)
    assert_same_tokens(oracle, tokenizer := bert_tf.Tokenizer.from_pretrained(tmp_path), tmp_path)

    # Version 4 listed added tokens in a file of their own, and its slow tokenizer wrote no tokenizer.json.
    older = edited(released, tmp_path / "older", "tokenizer_config.json", sp_model_kwargs={}, **tokenizer.special)
    (older / "added_tokens.json").write_text(json.dumps({"[MASK]": tokenizer.mask_id, "ilm": tokenizer.mask_id + 1}))
    (older / "special_tokens_map.json").write_text(json.dumps({"bos_token": "[CLS]", **tokenizer.special}))
    assert_same_tokens(oracle, extended := bert_tf.Tokenizer.from_pretrained(older), older)
    assert tokenizer.mask_id + 1 in extended.ids("film")


def test_a_mask_has_transformers_id_and_a_typed_special_token_is_text(oracle, released):
    tokenizer, text = bert_tf.Tokenizer.from_pretrained(released), "The [MASK] was [MASK]."
    assert tokenizer.with_mask_marker("[MASK]").ids(text) == oracle("tokenize", model=released, text=text)[1:-1]
    special = {tokenizer.cls_id, tokenizer.sep_id, tokenizer.pad_id, tokenizer.mask_id}
    assert not special & set(tokenizer.ids("[CLS] a[SEP] [PAD][MASK]"))


def test_words_and_answers_get_their_own_tokens(oracle, released):
    tokenizer, words = bert_tf.Tokenizer.from_pretrained(released), ["Ann", "left", "Café", ",", "南", "京"]
    (theirs,) = oracle("released.encode", model=released, texts=[words], is_split_into_words=True)
    for sentence in tag_words.sentences([{"words": words}, {"text": "Ann  left Café,南京"}], tokenizer, Splitter()):
        assert [piece for word in sentence.pieces for piece in word] == theirs["input_ids"][1:-1]

    task, context = QuestionAnswering(max_seq_length=64), "😀  ﬁlm. Ann left Oslo, 他住在“南京”附近 and the  Café"
    for answer in ("Oslo", "南京", "Café"):
        row = {"question": "Who?", "context": context, "answer": answer}
        examples, logits = task.featurize_labelled([row], tokenizer, training=True), np.zeros((1, 64, 2))
        logits[0, examples.fields["answer_positions"][0], [0, 1]] = 9
        (found,) = task.decode(examples, {"logits": logits}, tokenizer)
        assert (found["answer"], found["start"]) == (answer, context.index(answer))


def test_a_damaged_spm_model_or_one_of_byte_pairs_is_refused(oracle, released, tmp_path):
    path = shutil.copytree(released, tmp_path / "model") / "spm.model"
    whole = path.read_bytes()
    for content in (b"", whole[: 2 + whole[1]], whole[:-9], b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(bert_tf.InputError, match=r"spm\.model is cut short"):
            resolve(path.parent)
    oracle("deberta.sentence_pieces", path=path, algorithm="bpe")
    with pytest.raises(bert_tf.InputError, match="not a unigram model"):
        resolve(path.parent)


@pytest.mark.parametrize(
    "change",
    [
        {"conv_groups": 2},
        {"conv_kernel_size": 4},
        {"conv_act": "mish"},
        {"attention_head_size": 8},
        {"pos_att_type": ["c2p", "p2p"]},
        {"norm_rel_ebd": "batch_norm"},
        {"position_buckets": 200},
        {"position_buckets": "many"},
        {"share_att_key": "yes"},
        {"z_steps": 2},
    ],
)
def test_a_setting_that_would_run_wrongly_is_refused_by_name(made, change, tmp_path):
    with pytest.raises(bert_tf.InputError, match=next(iter(change))):
        resolve(edited(made("DebertaV2"), tmp_path, "config.json", **change))
