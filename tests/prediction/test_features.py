"""`bert-tf features`, `embed`, and sentence-transformers' folders."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints import hub
from bert_tf.checkpoints.resolving import resolve
from bert_tf.export import exporting, text_signature
from bert_tf.export.exporting import export
from bert_tf.export.graph_tokenizer import GraphTokenizer
from bert_tf.prediction import vectors
from bert_tf.prediction.rows import run_in_chunks
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.retrieval.task import Retrieval
from tests import toys
from tests.conftest import FIXTURES, GOLDEN

LENGTH = 10
TEXTS = ["the good film is a bad film .", "bad", "", "南京 ?", "Good FILM", "好"]
PAIRS = [["the film", "good ?"], ["a ||| b", "c"]]
MODES = ["max", "cls", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.fixture(scope="module")
def expected(plain, oracle):
    rows = oracle("features.hidden_states", model=plain, rows=[[text] for text in TEXTS] + PAIRS, max_length=LENGTH)
    return [(row["tokens"], np.array(row["states"])) for row in rows]


def sentence_model(plain, folder, kinds=("Pooling", "Normalize"), pooling=None, encoder="", **options):
    shutil.copytree(plain, folder / encoder, dirs_exist_ok=True)
    paths = {"Transformer": encoder} | {kind: f"{number}_{kind}" for number, kind in enumerate(kinds, 1)}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / encoder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": LENGTH} | options))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling or {"pooling_mode_max_tokens": True}))
    return folder


def by_hand(expected, modes, depths=(-1,), normalize=True):
    def pooled(x):
        ways = x.max(0), x[0], x.mean(0), x.sum(0) / len(x) ** 0.5, np.average(x, 0, range(1, len(x) + 1)), x[-1]
        return np.concatenate([ways[MODES.index(mode)] for mode in modes])

    found = np.array([pooled(np.hstack(states[list(depths)])) for _, states in expected[: len(TEXTS)]])
    return found / np.linalg.norm(found, axis=1, keepdims=True) if normalize else found


def test_tokens_have_the_originals_json_and_transformers_states(plain, expected, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "ROWS_AT_ONCE", 3)
    lines = [*TEXTS, "the film ||| good ?", " a ||| b ||| c ", "bad ||| \u200b"]
    (tmp_path / "in.txt").write_text("\r\n".join(lines) + "\r\n", "utf-16")
    paths = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.jsonl"}
    output = cli("features", model=plain, layers="-1,0,embeddings", max_seq_length=LENGTH, batch_size=2, **paths)
    assert "9 rows" in output.err and "1 were cut" in output.err and "in.txt: 1." in output.err

    text = paths["output_file"].read_text("ascii")
    assert text.startswith('{"linex_index": 0, "features": [{"token": "[CLS]", "layers": [{"index": -1, "values": [')
    rows = [json.loads(line) for line in text.splitlines()]
    assert [row["linex_index"] for row in rows] == list(range(9))
    for row, (tokens, states) in zip(rows, [*expected, expected[1]], strict=True):
        assert [feature["token"] for feature in row["features"]] == tokens
        assert [layer["index"] for layer in row["features"][-1]["layers"]] == [-1, 0, "embeddings"]
        values = np.array([[layer["values"] for layer in feature["layers"]] for feature in row["features"]])
        assert_allclose(values, states[[2, 1, 0]].swapaxes(0, 1), atol=1e-5)
        assert all(value == round(value, 6) for value in values.ravel().tolist())


def test_a_command_line_for_the_original_runs(cli, tmp_path):
    folder = GOLDEN / "tf1"
    (tmp_path / "in.txt").write_text("a b ||| c\n")
    cli(
        "features",
        *(f"--{flag}" for flag in ("do_lower_case", "nouse_tpu", "use_one_hot_embeddings", "num_tpu_cores=8")),
        input_file=tmp_path / "in.txt",
        output_file=tmp_path / "out.json",  # which has JSON Lines, as in the original
        vocab_file=folder / "vocab.txt",
        bert_config_file=folder / "bert_config.json",
        init_checkpoint=folder / "bert_model.ckpt",
        layers=-2,
        batch_size=8,
    )
    features = json.loads((tmp_path / "out.json").read_text())["features"]
    assert [feature["token"] for feature in features][::3] == ["[CLS]", "[SEP]"] and len(features) == 6
    assert features[0]["layers"][0]["index"] == -2


def test_an_array_is_written_in_pieces_with_the_models_pooling(plain, expected, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "ROWS_AT_ONCE", 4)
    model, table = sentence_model(plain, tmp_path / "model"), tmp_path / "in.csv"
    table.write_text("id,body\n" + "".join(f"{i},{text}\n" for i, text in enumerate(TEXTS)), "utf-8")
    flags = {"model": model, "input_file": table, "text_column": "body", "output_file": tmp_path / "out.npy"}
    assert "6 vectors of 12 (max, normalised)" in cli("features", **flags).err
    assert_allclose(np.load(tmp_path / "out.npy"), by_hand(expected, ["max"]), atol=1e-5)
    output = cli("features", pooling="mean", layers="-2,embeddings", **flags)
    assert "Loaded 23 tensors" in output.err  # one block, not two
    assert_allclose(np.load(tmp_path / "out.npy"), by_hand(expected, ["mean"], (1, 0)), atol=1e-5)


def test_a_table_is_read_by_its_name_and_a_txt_file_as_lines(cli, saved, tmp_path):
    export, output = FIXTURES / "onnx-v1/embedding", tmp_path / "out.npy"
    texts, lines = ["good, film", "南京"], ["id,text", '1,"good, film"', "2,南京"]
    content = "\n".join(lines) + "\n"
    for path, flags, wanted in (
        (saved("in.CSV", content), {}, texts),
        (saved("in.jsonl", [{"id": 1, "text": text} for text in texts]), {}, texts),
        (saved("in.txt", content), {}, lines),
        (saved("in.csv", content), {"input_format": "lines"}, lines),
        (saved("pairs.tsv", "text\ttext_pair\ngood\tbad\n"), {}, [("good", "bad")]),
        (tmp_path / "pairs.tsv", {"text_column": "text"}, ["good"]),
    ):
        assert "warning" not in cli("features", model=export, input_file=path, output_file=output, **flags).err
        assert_allclose(np.load(output), bert_tf.load(export).embed(wanted), atol=1e-5)


def test_the_output_has_the_format_of_its_name_or_is_refused_at_once(plain, cli, saved, tmp_path):
    source = saved("in.txt", "good\nbad film\n")
    for name in ("out.csv", "out.parquet", "out.npz", "out.npy.gz"):
        said = cli("features", model="unread", input_file=source, output_file=tmp_path / name, status=2).err
        assert f"--output_file={tmp_path / name}:" in said
    cli("features", model=plain, input_file=source, output_file=tmp_path / "out.json", layers=0)
    assert [len(row["features"]) for row in json.loads((tmp_path / "out.json").read_text())] == [3, 4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"layers": 2}, "no layer 2"), ({"pooling": "cls"}, "ends in .npy"), ({"max_seq_length": 41}, "40 positions")],
)
def test_wrong_flags_write_nothing(plain, cli, tmp_path, flags, message):
    (tmp_path / "in.txt").write_text("good\n")
    paths = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.jsonl"}
    assert message in cli("features", status=2, model=plain, **paths, **flags).err
    assert not paths["output_file"].exists()


def test_every_pooling_survives_saving_and_is_in_the_text_signature(plain, expected, tmp_path):
    folder = sentence_model(plain, tmp_path / "model", pooling={"pooling_mode": MODES}, do_lower_case=True)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')  # so that the model's option must act
    bert_tf.load(folder).save(tmp_path / "saved")
    model = bert_tf.load(tmp_path / "saved")
    assert_allclose(model.embed(TEXTS), by_hand(expected, MODES), atol=1e-5)

    (tmp_path / "saved/bert_tf.json").unlink()  # which leaves what sentence-transformers reads
    assert task_of(resolve(tmp_path / "saved")) == task_of(resolve(folder))
    inner = model._model  # the signature alone, since writing a SavedModel is slow
    tokenizer = GraphTokenizer(inner.tokenizer)
    signature = text_signature.trace(inner, tokenizer, inner.network.encoder, ("text",))
    assert_allclose(signature(text=tf.constant(TEXTS))["embedding"], by_hand(expected, MODES), atol=1e-5)


@pytest.mark.slow
def test_dense_modules_and_prompts_give_sentence_transformers_vectors_everywhere(
    plain, expected, oracle, cli, saved, tmp_path
):
    folder, copy = tmp_path / "model", tmp_path / "copy"
    oracle("features.write_model_with_dense_and_prompts", model=plain, folder=folder)
    bert_tf.load(folder).save(copy)
    models, cases = [bert_tf.load(own) for own in (folder, copy)], [{"prompt_name": "query"}, {"prompt": ""}, {}]
    for options in cases:
        theirs = oracle("features.sentence_vectors", model=folder, texts=TEXTS, **options)
        assert_allclose(oracle("features.sentence_vectors", model=copy, texts=TEXTS, **options), theirs, atol=1e-6)
        for model in models:
            assert_allclose(model.embed(TEXTS, **options), theirs, atol=1e-5)
    cli("export", model=copy, output_dir=tmp_path / "served", text_signature=True)
    served = tf.saved_model.load(str(tmp_path / "served"))
    assert_allclose(served.signatures["serving_text"](text=tf.constant(TEXTS))["embedding"], theirs, atol=1e-5)
    cli(
        "features",
        model=copy,
        input_file=saved("in.txt", "good"),
        output_file=tmp_path / "out.npy",
        prompt_name="query",
    )
    assert_allclose(np.load(tmp_path / "out.npy"), model.embed(["film ? good"], prompt=""), atol=1e-5)

    model = bert_tf.load(copy, max_seq_length=LENGTH)  # as `expected` is cut
    assert_allclose(model.embed(TEXTS, pooling="cls"), by_hand(expected, ["cls"], normalize=False), atol=1e-5)
    with pytest.raises(bert_tf.InputError, match="Choose from document, query"):
        model.embed(TEXTS, prompt_name="passage")


def test_dense_weights_are_read_only_for_the_vectors_that_need_them(tmp_path):
    folder = shutil.copytree(
        FIXTURES / "families-v1/dense", tmp_path / "m", ignore=lambda *_: ["bert_tf.json", "heads.safetensors"]
    )
    before = resolve(folder).fingerprint()
    assert bert_tf.load(folder)._model.task.settings()["task"] == "embedding+dense"
    with pytest.raises(bert_tf.InputError, match="--encoder_only"):
        exporting.export(resolve(folder), str(tmp_path / "google"), "google")
    (folder / "2_Dense/model.safetensors").unlink()
    assert resolve(folder).fingerprint() == before
    exporting.export(resolve(folder), str(tmp_path / "google"), "google", encoder_only=True)
    with pytest.raises(bert_tf.InputError, match="A Dense module"):
        bert_tf.load(folder)


def test_a_prompt_that_is_left_out_of_the_pooling_is_refused(plain, tmp_path):
    task = task_of(resolve(sentence_model(plain, tmp_path, pooling={"include_prompt": False}))).with_pooling(None)
    with pytest.raises(bert_tf.InputError, match="out of its pooling"):
        task.with_prompt("query: ", None)


def test_another_module_is_refused_until_a_pooling_is_named(plain, expected, tmp_path):
    folder = sentence_model(plain, tmp_path / "model", ("Pooling", "LSTM", "Normalize"))
    bert_tf.load(folder).save(tmp_path / "saved")
    model = bert_tf.load(tmp_path / "saved")
    with pytest.raises(bert_tf.InputError, match="a LSTM module"):
        model.embed(TEXTS)
    with pytest.raises(bert_tf.InputError, match="a LSTM module"):
        export(resolve(folder), str(tmp_path / "export"), text_signature=True)
    with pytest.raises(bert_tf.InputError, match="one of mean, cls"):
        model.embed(TEXTS, pooling="median")
    assert_allclose(model.embed(TEXTS, pooling="cls"), by_hand(expected, ["cls"], normalize=False), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "mode 'median'"),
        ("1_Pooling/config.json", None, "config.json is missing"),
        ("config_sentence_transformers.json", {"truncate_dim": -4}, "truncate_dim -4"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("modules.json", [{"path": "", "type": "theirs.Transformer"}], "theirs.Transformer module"),
        ("modules.json", {"path": ""}, "not a list of modules"),
    ],
)
def test_what_would_run_wrongly_is_named(plain, tmp_path, name, content, message):
    path = sentence_model(plain, tmp_path) / name
    path.write_text(json.dumps(content)) if content else path.unlink()
    with pytest.raises(bert_tf.InputError, match=message):
        task_of(resolve(tmp_path)).with_pooling(None)


@pytest.mark.parametrize("path", ["../other", "1_Pooling/../../other", "..\\other", "absolute", "link"])
def test_a_modules_path_cannot_leave_the_folder(plain, tmp_path, path):
    folder = sentence_model(plain, tmp_path / "model")
    shutil.copytree(folder / "1_Pooling", tmp_path / "other")
    (folder / "link").symlink_to(tmp_path / "other")
    modules = json.loads((folder / "modules.json").read_text())
    modules[1]["path"] = str(tmp_path / "other") if path == "absolute" else path
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(bert_tf.InputError, match="leads outside"):
        resolve(folder)


def test_a_hub_model_with_its_encoder_in_a_folder_and_its_length_in_the_tokenizer(plain, tmp_path, monkeypatch):
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    folder = sentence_model(plain, tmp_path, ("Pooling",), flags, "0_Transformer", max_seq_length=None)
    (folder / "0_Transformer/tokenizer_config.json").write_text('{"model_max_length": 17}')
    stored = {path.relative_to(folder).as_posix(): str(path) for path in folder.rglob("*")}
    monkeypatch.setattr(hub, "pinned", lambda name: (name, stored.get))
    assert task_of(resolve("someone/model")) == Retrieval(max_seq_length=17, pooling="cls+mean", has_pooler=True)


def test_an_error_counts_rows_from_the_first_chunk():
    model = toys.model(Classification(max_seq_length=8, labels=("a", "b")), num_hidden_layers=1)
    with pytest.raises(bert_tf.InputError, match=r"^Row 5 needs the text field"):
        list(run_in_chunks(model, ["good"] * 4 + [{"words": "bad"}], 2, rows_at_once=3))
