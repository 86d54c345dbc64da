"""Runs a model card's code, as its reader would."""

import contextlib


def run(folder, code):
    with contextlib.chdir(folder):
        exec(code, names := {})
    answers = names["answers"]
    return answers.tolist() if hasattr(answers, "tolist") else answers
