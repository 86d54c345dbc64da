"""A teacher and its student side by side: score, agreement, size and speed."""

import time

import numpy as np

from bert_tf import log
from bert_tf.distillation.teacher import Teacher
from bert_tf.distribute.devices import for_serving
from bert_tf.evaluation.scoring import TokenizedSet, dev_set, json_lines, supervised_task
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Row
from bert_tf.training.run_folder import RunFolder


def compare(
    teacher: Teacher, student: Model, rows: list[Row], has_labels: bool, run: RunFolder, batch_size: int
) -> None:
    """Runs both models as `predict` would. Without true labels, only the student's agreement is scored."""
    label_fields = set(teacher.task.row_format.label_fields)
    metric, devices = supervised_task(student).evaluator.main_metric, for_serving()
    name, table, answered = metric.removeprefix("eval_"), {}, rows
    meaning = f"the {name} against the teacher's answers"
    with quiet():
        models = {"teacher": Model.trained(teacher.checkpoint, devices, teacher.task)}
        models["student"] = Model.trained(student.as_checkpoint(), devices, student.task)
        for role, model in models.items():
            model.run(_scored(model, rows, batch_size).examples.part(0, batch_size), batch_size)  # tracing is not timed
            began = time.perf_counter()
            dev = _scored(model, rows, batch_size)
            answers, seconds = dev.answers(model), time.perf_counter() - began
            if role == "teacher":
                unlabelled = ({field: row[field] for field in row.keys() - label_fields} for row in rows)
                answered = [row | teacher.targets.as_truth(one) for row, one in zip(unlabelled, answers, strict=True)]
                teachers, agreement = dev.results(model).predictions, 1.0
            elif (cosine := teacher.targets.mean_cosine(teachers, dev.results(model).predictions)) is not None:
                agreement, meaning = cosine, "the mean cosine with the teacher's vectors"
            else:
                agreement = _scored(model, answered, batch_size).metrics(model)[metric]
            table[role] = {name: dev.metrics(model)[metric]} if has_labels else {}
            table[role] |= {
                "agreement": agreement,
                "parameters": sum(int(np.prod(variable.shape)) for variable in model.variables.values()),
                "rows_per_second": round(len(rows) / seconds),
            }
    run.write_result("comparison.json", json_lines([table]))
    lines = [f"{'':<16}{'teacher':>14}{'student':>14}"]
    for key in table["student"]:
        values = (column[key] for column in table.values())
        lines.append(f"{key:<16}" + "".join(f"{v:>14,}" if isinstance(v, int) else f"{v:>14.3f}" for v in values))
    log.info("\n  ".join([f"On {len(rows):,} dev rows; agreement is {meaning}:", *lines]))


def _scored(model: Model, rows: list[Row], batch_size: int) -> TokenizedSet:
    return dev_set(supervised_task(model), rows, model.tokenizer, batch_size, "dev")
