"""Work grows in proportion to a text's length, and one request's work holds up no other."""

import gc
import random
import sys
import threading
import time

import pytest

from bert_tf.checkpoints.resolving import resolve
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.replaced_tokens.task import ReplacedTokens
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys
from tests.export.test_onnx_model import FAMILIES, MODELS
from tests.server.test_load import GOOD, MODEL

UNITS = ["\u0301\u0323", "\u0f73", "\U0001d16d\U0001d165", "\u0301\u200d\u0323", "!", "a", " ", "Σ'", "好", "\ud800"]
FACTOR = 16


def odd_texts(units, seed):
    """Functions from a length to a text: a run of each unit, and a seeded mixture of all."""
    mixture = "".join(random.Random(seed).choices([*UNITS, "\n", "\ufdfa", "\u1100", "😀", "\0", "good "], k=1 << 15))
    return {ascii(unit): lambda size, unit=unit: "a" + unit * (size // len(unit)) for unit in units} | {
        "mixture": lambda size: mixture[:size]
    }


def cpu_seconds(work, text):
    gc.disable()  # a full collection costs in proportion to all that the test process holds
    try:
        started = time.process_time()
        work(text)
        return time.process_time() - started
    finally:
        gc.enable()


def is_linear(work, text_of, size):
    """16 times the text may cost 48 times as much, where quadratic work costs 256. Noise must spoil three tries."""
    small, large = text_of(size // FACTOR), text_of(size)
    work(small)
    return any(cpu_seconds(work, large) < 3 * FACTOR * cpu_seconds(work, small) + 0.02 for _ in range(3))


@pytest.mark.parametrize(
    "source",
    ["uncased", "cased", MODELS / "byte_pairs", MODELS / "sentence_pieces", FAMILIES / "modernbert"],
    ids=lambda source: getattr(source, "name", source),
)
def test_every_kind_of_tokenizer_takes_linear_time(source):
    if isinstance(source, str):
        tokenizer = WordPieceTokenizer(toys.VOCABULARY, do_lower_case=source == "uncased")
    else:
        tokenizer = resolve(source).require_tokenizer()
    texts = odd_texts(UNITS, seed=0)
    assert [name for name, text in texts.items() if not is_linear(tokenizer.ids_and_offsets, text, 16_000)] == []


@pytest.mark.parametrize("method", ["ids", "ids_and_offsets"])
def test_other_threads_run_while_the_tokenizers_library_works(method):
    tokenize = getattr(resolve(MODELS / "sentence_pieces").require_tokenizer(), method)

    def lets_this_thread_run():
        done = []
        (thread := threading.Thread(target=lambda: done.append(tokenize("good film " * 5000)))).start()
        was_working = not done
        thread.join()
        return was_working

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that a thread loses the GIL only by releasing it
    try:
        assert any(lets_this_thread_run() for _ in range(10))
    finally:
        sys.setswitchinterval(usual)


TASKS = ["classification", "multi_label", "regression", "relation", "multiple_choice", "pretraining", "embedding"]


@pytest.mark.parametrize("name", [*TASKS, "replaced_tokens", "knowledge", "windows", "question_answering", "tagging"])
def test_every_task_takes_linear_time(name):
    checkpoint = resolve(MODELS / name.replace("replaced_tokens", "pretraining"))
    task = ReplacedTokens() if name == "replaced_tokens" else task_of(checkpoint)
    sample = task.row_format.sample or {"text": ""}

    def featurize(text):
        longer = {field: f"{value} {text}" for field, value in sample.items() if isinstance(value, str)}
        task.featurize([sample | longer], checkpoint.require_tokenizer())

    texts = odd_texts([UNITS[0], "!"], seed=1)
    assert [name for name, text in texts.items() if not is_linear(featurize, text, 16_000)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["windows", "question_answering", "tagging"])
def test_a_text_of_thousands_of_windows_takes_linear_time(name):
    """A pass over the whole text for each window is fast in NumPy, so it shows only at this length."""
    checkpoint = resolve(MODELS / name)
    task, tokenizer = task_of(checkpoint).replace(max_seq_length=128), checkpoint.require_tokenizer()
    task = task.replace(doc_stride=64) if name == "question_answering" else task

    def featurize(text):
        task.featurize([{"text": text, "question": "good ?", "context": text}], tokenizer)

    assert is_linear(featurize, lambda size: "!" * size, 800_000)


@pytest.mark.parametrize("name", ["windows", "question_answering", "tagging"])
def test_two_megabytes_of_punctuation_are_refused_after_a_small_part_is_tokenized(serving, monkeypatch, name):
    server, tokenized = serving(MODELS / name), []
    task, real = server.model.task, type(server.model.task).featurize
    field = "context" if name == "question_answering" else "text"

    def counted(self, rows, *more):
        tokenized.extend(len(row[field]) for row in rows)
        return real(self, rows, *more)

    monkeypatch.setattr(type(task), "featurize", counted)
    limit = 2048 * task.max_seq_length
    for texts in (["!" * 2_000_000], ["!" * 16 * limit], ["!" * 900] * 600):
        tokenized.clear()
        status, reply = server.ask("/predict", {"inputs": [task.row_format.sample | {field: text} for text in texts]})
        assert status == 413 and f"{limit:,} tokens" in reply["error"]["message"]
        assert sum(tokenized) < 1.2 * limit + 10_000


def test_the_early_refusal_spares_what_fits(serving):
    text = "the good film " * 1000  # 3,000 tokens, which make 429 windows of 10
    assert serving(MODELS / "windows", max_rows=429).ask("/predict", {"inputs": [text]})[0] == 200
    assert serving(MODELS / "windows", max_rows=428).ask("/predict", {"inputs": [text]})[0] == 413
    status, (answer,) = serving(MODEL, max_rows=1).ask("/predict", {"inputs": [text * 9]})
    assert status == 200 and answer["truncated"]


@pytest.mark.parametrize("stage", ["featurize", "decode"])
def test_a_large_request_holds_up_neither_a_small_one_nor_health(serving, monkeypatch, stage):
    server, entered, free = serving(MODEL, max_batch_tokens=30), threading.Event(), threading.Event()
    real = getattr(type(server.model.task), stage)

    def held(self, rows, *more):
        if len(rows) > 1:
            entered.set()
            assert free.wait(90)
        return real(self, rows, *more)

    monkeypatch.setattr(type(server.model.task), stage, held)
    large = server.send("/predict", {"inputs": ["good " * 500] * 9})
    try:
        assert entered.wait(60)
        assert server.ask("/predict", GOOD)[0] == server.ask("/health")[0] == 200
    finally:
        free.set()
    assert len(server.read(large)[1]) == 9
