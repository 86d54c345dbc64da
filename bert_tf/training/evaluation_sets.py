"""A run's dev and test sets: it tokenizes them, and writes their scores and reports into the run folder."""

from collections.abc import Mapping, Sequence

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.evaluation import guessing, report
from bert_tf.evaluation.scoring import Scores, TokenizedSet, dev_set, eval_results
from bert_tf.evaluation.summary import describe
from bert_tf.progress import quiet
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training import report_subject
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import NO_ROWS, TrainedRows


class EvaluationSets:
    """Rows that the starting model was trained on (`seen`) are not scored. Such test rows are still answered."""

    def __init__(
        self,
        task: SupervisedTask,
        splits: Splits,
        checkpoint: Checkpoint,
        eval_batch_size: int,
        predict_batch_size: int,
        seen: TrainedRows = NO_ROWS,
    ) -> None:
        self._task, self._checkpoint, self._tokenizer = task, checkpoint, checkpoint.require_tokenizer()
        self.dev: dict[str, TokenizedSet] = {}  # by suffix, as in `Splits`
        self.test: dict[str, TokenizedSet] = {}
        self._scored_tests: dict[str, TokenizedSet] = {}
        self._is_held_out = any("row" in row for row in splits.dev.get("", ()))  # its number in the training file
        for suffix, rows in splits.dev.items():
            numbered = [{"row": number} | row for number, row in enumerate(rows, 1)]
            if len(unseen := seen.remove_from(task, numbered, f"dev{suffix}")) < len(rows):
                rows = unseen  # with their numbers, since their places are no longer those in the file
            self.dev[suffix] = dev_set(task, rows, self._tokenizer, eval_batch_size, f"dev{suffix}")
        for suffix, rows in splits.test.items():
            if suffix in self.dev and rows is self.dev[suffix].rows:  # as in SQuAD, where one file serves as both
                self.test[suffix] = self.dev[suffix]
                continue
            self.test[suffix] = test = self._test_set(rows, predict_batch_size, f"test{suffix}")
            if test.labelled:
                if (unseen := seen.remove_from(task, rows, f"test{suffix}")) is not rows:
                    test = dev_set(task, unseen, self._tokenizer, predict_batch_size, f"test{suffix}")
                self._scored_tests[suffix] = test
        scored_rows = [scored.rows for scored in (*self.dev.values(), *self._scored_tests.values())]
        self._doubt = seen.score_caveat(task, scored_rows, checkpoint.name)

    def _test_set(self, rows: list[Row], batch_size: int, name: str) -> TokenizedSet:
        """A test file needs no labels. It is scored if every row has one, unless they are placeholders."""
        task, label_fields = self._task, set(self._task.row_format.label_fields)
        examples, labelled = task.featurize(rows, self._tokenizer), None
        describe(name, rows, examples, task, self._tokenizer)
        if not label_fields or all(row.keys() & label_fields for row in rows):
            try:
                with quiet():
                    labelled = task.featurize_labelled(rows, self._tokenizer, training=False)
            except InputError as error:
                log.info(f"The {name} rows are not scored. {error}")
        if labelled and task.evaluator.has_placeholders(rows, labelled):
            log.info(
                f"The {name} rows are not scored: their labels look like placeholders. `evaluate` would score them."
            )
            labelled = None
        return TokenizedSet(rows, examples, batch_size, labelled)

    def write_scores(
        self,
        run: RunFolder,
        model: Runner,
        dev_model: Runner,
        metric: str | None,
        others: Mapping[str, float] = {},
        training: report.Training | None = None,
        caveats: Sequence[str] = (),
    ) -> Scores | None:
        """Scores `model` on the test sets and `dev_model` on the dev sets. Returns the first dev set's scores."""
        others = {**others, "global_step": model.step, **({"held_out": 0} if self._doubt else {})}
        for suffix, test in self._scored_tests.items():
            scores = test.scores(model, metric)
            others |= {f"test_{name.removeprefix('eval_')}{suffix}": value for name, value in scores.results.items()}
            log.info(f"test{suffix}: {scores.headline}.")
        if not self.dev and not self._scored_tests:
            return None
        caveats = [self._doubt, *caveats] if self._doubt else caveats
        subject = report_subject.of(self._checkpoint, run if training else None, self._is_held_out)
        dev_scores = write_results(run, dev_model, self.dev, metric, others, training, caveats, subject)
        if self._doubt:
            log.warning(self._doubt)
        return dev_scores


def write_results(
    run: RunFolder,
    model: Runner,
    dev_sets: Mapping[str, TokenizedSet],
    metric: str | None = None,
    others: Mapping[str, float] = {},
    training: report.Training | None = None,
    caveats: Sequence[str] = (),
    subject: report.Subject | None = None,
) -> Scores | None:
    subject = subject or report_subject.of(model.as_checkpoint())
    by_set = {suffix: dev.scores(model, metric) for suffix, dev in dev_sets.items()}
    results = {name + suffix: value for suffix, scores in by_set.items() for name, value in scores.results.items()}
    earlier = {} if results else {name: v for name, v in run.eval_results().items() if not name.startswith("test_")}
    run.write_eval_results(results := eval_results(model, results) | dict(others) | earlier)
    for suffix, scores in by_set.items():
        warning = f"{guessing.NEAR_GUESSING} on these rows." if guessing.is_near_guessing(scores) else ""
        page = report.page(scores, results, subject, training, caveats, warning)
        for name, content in {**dev_sets[suffix].files(model, scores), "report.html": page}.items():
            run.write_result(name.replace(".", f"{suffix}.", 1), content)
        log.info(f"dev{suffix}: {scores.headline}. See {run.file(f'report{suffix}.html')}.")
        if warning and not training:  # a training run ends with fuller advice
            log.warning(warning)
    return by_set.get("")
