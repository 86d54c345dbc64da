"""The answers to questions, beside the right ones."""

from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.evaluator import Decisions, Evaluation, RowResult
from bert_tf.tasks.examples import Arrays, Examples
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.tasks.question_answering.gold import Gold, locate
from bert_tf.tasks.question_answering.span_decoding import Candidate


def judge(
    contexts: Sequence[str],
    golds: Sequence[list[Gold]],
    answers: Sequence[tuple[Candidate, float]],
    version_2: bool,
) -> Evaluation:
    """Each answer comes with its probability. The baseline is to give no answer."""
    rules, texts = squad_metrics.rules_for(contexts), [[gold["text"] for gold in own] for own in golds]
    cases = zip(answers, texts, rules, strict=True)
    scores = np.array([squad_metrics.score(answer.text, own, version_2, rule) for (answer, _), own, rule in cases])
    verdicts = []
    for context, own, (answer, probability), (exact, f1) in zip(contexts, golds, answers, scores, strict=True):
        places = ((locate(gold, context), len(gold["text"].strip())) for gold in own)
        true = [(start, start + length, "") for start, length in places if start is not None][:1]
        found = [] if answer.start is None or answer.end is None else [(answer.start, answer.end, "")]
        kinds = [("an answer" if own else "no answer", "an answer" if found else "no answer")] * version_2
        error = 0 if exact else (1.01 - f1) * (1 + probability)
        verdicts.append(RowResult([gold["text"] for gold in own], answer.text, error, kinds, context, true, found))
    return Evaluation(
        lambda chosen: dict(zip(("exact_match", "f1"), scores[chosen].mean(0).tolist(), strict=True)),
        squad_metrics.summarize([""] * len(texts), texts, version_2, rules),
        verdicts,
        confidences=np.array([probability for _, probability in answers]),
    )


def decisions(examples: Examples, predictions: Arrays) -> Decisions:
    """Each window makes two: of a start and of an end."""
    logits, known = predictions["logits"].swapaxes(1, 2), examples.fields["answer_weights"] > 0  # [N, 2, T]
    logits = np.where(np.arange(logits.shape[2]) < examples.lengths[:, None, None], logits, -1e9)
    return Decisions(logits[known].reshape(-1, logits.shape[2]), examples.fields["answer_positions"][known].ravel())
