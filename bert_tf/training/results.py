"""Writes how good a model is, for a run and for `evaluate`."""

from collections.abc import Mapping, Sequence

from bert_tf import log
from bert_tf.evaluation import report
from bert_tf.evaluation.scoring import Assessment, TokenizedSet, eval_results
from bert_tf.runtime.runner import Runner
from bert_tf.training.run_folder import RunFolder


def write(
    run: RunFolder,
    model: Runner,
    devs: Mapping[str, TokenizedSet],
    metric: str | None = None,
    others: Mapping[str, float] = {},
    curves: bytes | None = None,
    notes: Sequence[str] = (),
) -> Assessment | None:
    """A dev set's suffix goes on its metrics and its files. Returns the first one's assessment."""
    assessments = {suffix: dev.assess(model, metric) for suffix, dev in devs.items()}
    scores = {name + suffix: value for suffix, own in assessments.items() for name, value in own.results.items()}
    earlier = {} if scores else {name: v for name, v in run.eval_results().items() if not name.startswith("test_")}
    if scores or others:
        run.write_eval_results(results := eval_results(model, scores) | dict(others) | earlier)
    for suffix, assessment in assessments.items():
        page = report.page(assessment, results, curves, notes)
        for name, content in {**devs[suffix].files(model, assessment), "report.html": page}.items():
            run.write_result(name.replace(".", f"{suffix}.", 1), content)
        log.info(f"dev{suffix}: {assessment.headline}. See {run.file(f'report{suffix}.html')}.")
    return assessments.get("")


def test_scores(model: Runner, tests: Mapping[str, TokenizedSet], metric: str | None) -> dict[str, float]:
    """Of those test sets that have labels."""
    scores: dict[str, float] = {}
    for suffix, test in tests.items():
        if test.labelled:
            assessment = test.assess(model, metric)
            scores |= {f"test_{name.removeprefix('eval_')}{suffix}": v for name, v in assessment.results.items()}
            log.info(f"test{suffix}: {assessment.headline}.")
    return scores
