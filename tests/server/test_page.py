"""The server's page, in a real browser."""

import pytest

from tests.browsing import overflows
from tests.conftest import FIXTURES

MODELS = FIXTURES / "models-v1"
LONG = "a_class_name_without_any_spaces_" * 4


@pytest.fixture
def opened(serving, tab, monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.inference.for_any_size", lambda function, free_axes: function)

    def start(task="classification", **options):
        tab.goto(f"http://127.0.0.1:{serving(MODELS / task, **options).port}/")
        return result(tab)

    return start


def result(tab):
    return tab.locator("#result[aria-busy=false]").inner_text()


def run(tab):
    tab.get_by_role("button").click()
    return result(tab)


def answer(label, **scores):
    return [{"label": label, "score": 0.9, "scores": scores or {label: 0.9}}]


@pytest.mark.parametrize(("task", "drawn"), [("classification", "progress"), ("question_answering", "p")])
def test_a_models_answer_fits_both_screens(opened, tab, task, drawn):
    opened(task)
    tab.locator("textarea").last.fill(f"good 南京 {LONG}")
    run(tab)
    assert tab.locator(f"#result {drawn}").count() and not tab.locator(".error").count()
    assert overflows(tab) == {}


def test_a_null_label_is_no_answer_and_a_cut_list_says_so(opened, tab):
    opened()
    scores = {f"{LONG}{number}": number / 100 for number in range(11)} | {"<b>退款</b>": 0.4}
    tab.route("**/predict", lambda route: route.fulfill(json=answer(None, **scores)))
    shown = run(tab)
    assert shown.startswith("No answer") and "<b>退款</b>" in shown and "the highest 10 of 12" in shown
    assert overflows(tab) == {}


@pytest.mark.parametrize("late_reply", [{"json": answer("earlier")}, {"status": 500}])
def test_a_slow_reply_does_not_replace_a_later_one(opened, tab, late_reply):
    opened()
    waiting = []
    tab.route("**/predict", lambda route: waiting.append(route))
    for count, text in enumerate(("earlier", "later"), 1):
        tab.locator("textarea").first.fill(text)
        with tab.expect_request("**/predict"):
            tab.get_by_role("button").click()
        assert tab.get_by_role("status").inner_text() == "Running…" and len(waiting) == count
    assert [route.request.post_data_json["inputs"][0]["text"] for route in waiting] == ["earlier", "later"]

    waiting[1].fulfill(json=answer("later"))
    shown = result(tab)
    waiting[0].fulfill(**late_reply)
    tab.wait_for_timeout(300)  # nothing should happen, so there is no event to wait for
    assert shown.startswith("later") and result(tab) == shown and tab.get_by_role("status").inner_text() == ""


def test_each_failure_is_told_in_plain_words_and_the_page_goes_on(opened, tab):
    assert "needs an API key" in opened(api_key="right")
    for key, told in [("wrong", "did not accept this API key"), ("密码", "cannot send")]:
        tab.get_by_label("API key").fill(key)
        assert told in run(tab)
    tab.get_by_label("API key").fill("right")
    assert run(tab) == "" and overflows(tab) == {}

    failures = {
        "cannot be reached": lambda route: route.abort(),
        "(HTTP 502). It may be down": lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"),
        "is busy": lambda route: route.fulfill(status=429, json={"error": {"message": "64 requests are waiting"}}),
        "Row 1 is empty.": lambda route: route.fulfill(status=422, json={"error": {"message": "Row 1 is empty."}}),
    }
    for told, fail in failures.items():
        tab.route("**/predict", fail)
        assert told in run(tab)
        tab.unroute("**/predict")
    run(tab)
    assert tab.locator("#verdict").count() and not tab.locator(".error").count()
