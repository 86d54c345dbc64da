"""How a classifier does on each class, as a table and a picture in the run folder."""

from bert_tf import files
from bert_tf.tasks.base import Arrays
from bert_tf.tasks.classification import Classification, MultiLabel
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.metrics import precision_recall_f1
from bert_tf.training import pictures
from bert_tf.training.run_folder import RunFolder


def write(task: Classification, examples: Examples, readout: Arrays, run: RunFolder, suffix: str) -> None:
    hits, predicted, true = task.class_counts(examples, readout)
    scores = precision_recall_f1(hits, predicted, true)
    # The label comes last, where characters of double width cannot push the columns out of line.
    lines = ["   #  precision  recall      f1     rows  label"] + [
        f"{number:4}  {precision:9.4f}  {recall:6.4f}  {f1:6.4f}  {rows:7}  {' '.join(label.splitlines())}"
        for number, (label, rows, precision, recall, f1) in enumerate(zip(task.labels, true, *scores, strict=True), 1)
    ]
    files.write_text(run.result_file(f"class_report{suffix}.txt"), "\n".join(lines) + "\n")
    if not isinstance(task, MultiLabel):
        path = run.result_file(f"confusion_matrix{suffix}.png")
        pictures.confusion_matrix(task.confusion(examples, readout), task.labels, path)
