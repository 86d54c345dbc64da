"""The model that a run starts from when the user names none."""

import dataclasses
import functools
import json

import pytest
from py3langid.langid import LanguageIdentifier

import bert_tf
from bert_tf.distillation.teacher import Teacher
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks import starting_models
from bert_tf.tasks.registry import trainable
from bert_tf.text.language import CHINESE, ENGLISH, OTHER, language_of
from tests import toys

FILMS = ["A wonderful film.", "I loved every minute.", "Warm, funny and great.", "Dull, slow and bad."]
FILME = ["Ein wunderbarer Film.", "Ich habe jede Minute geliebt."]


@pytest.fixture(scope="module", autouse=True)
def one_identifier():
    """Unpacks the language identifier's model once, since that takes a second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LanguageIdentifier, "from_model_file", functools.cache(LanguageIdentifier.from_model_file))
        yield


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (FILMS, ENGLISH),
        (["red shoes", "usb cable", "garden hose", "dog food", "laptop stand", "coffee maker"], ENGLISH),
        (["很好", "太差了", "物流很慢", "iPhone 的质量一般"], CHINESE),
        (["這部電影很好看", "服務態度太差了", "我要退貨"], CHINESE),
        (["素晴らしい映画でした", "最悪", "返金してください"], OTHER),
        (FILME, OTHER),
        (FILMS * 3 + FILME, OTHER),
        (FILMS * 2 + ["服务态度太差了，再也不来了", "这部电影很好看"], OTHER),
    ],
)
def test_the_language_of_short_texts(texts, language):
    assert language_of(texts) == language


@pytest.mark.parametrize(
    ("task", "row", "count", "device", "english", "chinese"),
    [
        ("classification", {}, 9000, "CPU", "all-MiniLM-L6-v2", "bert-base-chinese"),
        ("regression", {}, 100, "GPU", "all-MiniLM-L6-v2", "bert-base-chinese"),
        ("classification", {}, 9000, "GPU", "roberta-base", "bert-base-chinese"),
        ("classification", {"text_pair": "b"}, 100, "CPU", "roberta-base", "bert-base-chinese"),
        ("question_answering", {}, 100, "CPU", "roberta-base", "bert-base-chinese"),
        ("tagging", {}, 100, "CPU", "bert-base-cased", "bert-base-chinese"),
        ("embedding", {"text_pair": "b"}, 100, "CPU", "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"),
    ],
)
def test_the_model_suits_the_task(task, row, count, device, english, chinese):
    models = trainable()[task].starting_models([{"text": "a"} | row] * count, has_accelerator=device != "CPU")
    assert [models[language].partition("/")[2] for language in (ENGLISH, CHINESE)] == [english, chinese]


def test_a_student_is_smaller_than_its_teacher():
    classifier = toys.stored({"task": "classification", "labels": ["a", "b"]})
    teachers = (dataclasses.replace(classifier, config=BertConfig(hidden_size=width)) for width in (384, 768))
    students = [Teacher(teacher).students()[ENGLISH] for teacher in teachers]
    assert students == ["google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"]


def test_a_run_names_its_model_and_keeps_it_when_the_rule_changes(cli, saved, tmp_path, monkeypatch):
    toys.model(num_hidden_layers=1).save(start := tmp_path / "start")
    monkeypatch.setitem(starting_models.FOR_SINGLE_TEXTS, ENGLISH, str(start))
    table = saved("train.jsonl", [{"text": text, "label": n % 2} for n, text in enumerate(FILMS)])
    flags = {"train_file": table, "output_dir": tmp_path / "run", "num_train_steps": 1, "dev_fraction": 0}
    assert f"Starting from {start}, which --auto chose for this task and English text" in cli("classify", **flags).err
    assert json.loads((tmp_path / "run/run.json").read_text())["auto"]["init_checkpoint"] == str(start)

    monkeypatch.setitem(starting_models.FOR_SINGLE_TEXTS, ENGLISH, str(tmp_path / "absent"))
    model = bert_tf.fine_tune(train=table, output_dir=tmp_path / "run", num_train_steps=1, dev_fraction=0)
    assert model.predict(["good"]) == bert_tf.load(tmp_path / "run").predict(["good"])
    assert "--init_checkpoint" in cli("classify", status=2, **flags | {"output_dir": tmp_path / "b", "auto": False}).err
