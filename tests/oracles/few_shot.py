"""The setfit package, for benchmarks/auto.py. It is not among the tests' peers: install it into their environment."""

import time

import datasets
import setfit as package


def setfit(model, folder, pairs, train, test):
    began, labels = time.monotonic(), sorted({row["label"] for row in train})
    data = datasets.Dataset.from_list([{"text": row["text"], "label": labels.index(row["label"])} for row in train])
    network = package.SetFitModel.from_pretrained(model)
    options = package.TrainingArguments(output_dir=folder, num_iterations=pairs, save_strategy="no", report_to="none")
    package.Trainer(model=network, args=options, train_dataset=data).train()
    seconds = time.monotonic() - began
    answers = network.predict([row["text"] for row in test])
    right = sum(labels[answer] == row["label"] for answer, row in zip(answers, test, strict=True))
    return {"accuracy": right / len(test), "seconds": seconds}
