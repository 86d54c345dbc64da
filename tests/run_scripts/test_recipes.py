"""`--recipe`, from `prepare` through `pretrain` to fine-tuning."""

import json
import re
import shutil

import numpy as np
import pytest

from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.masking import unmasked
from bert_tf.data.records.record_reader import Records
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.pretraining.recipes import RECIPES
from tests import toys


@pytest.fixture
def prepare(cli, tmp_path):
    """Makes a recipe's records of twenty sentences, each the next letter, and returns `pretrain`'s flags."""
    (tmp_path / "text").write_text("".join(f"{letter}\n" for letter in "abcdefghijklmnopqrst"))
    model = toys.write_model_files(tmp_path, num_hidden_layers=1, num_attention_heads=2)

    def made_for(recipe, dupe_factor=4):
        flags = {"input_file": tmp_path / "text", "output_file": tmp_path / f"{recipe}.tfrecord", "num_workers": 1}
        cli(
            "prepare", recipe=recipe, vocab_file=model["vocab_file"], max_seq_length=9, dupe_factor=dupe_factor, **flags
        )
        steps = {"num_train_steps": 4, "num_warmup_steps": 1, "train_batch_size": 4, "learning_rate": 0.01}
        return model | steps | {"input_file": flags["output_file"], "output_dir": tmp_path / "run"}

    return made_for


def test_alberts_pairs_are_consecutive_and_swapped_half_of_the_time(cli, prepare):
    flags = prepare("albert", dupe_factor=40)
    batch = unmasked(next(iter(Records(str(flags["input_file"]), "--input_file").one_epoch(1000, static=False))))
    ids, segments, labels = (batch[name].numpy() for name in ("input_ids", "segment_ids", "next_sentence_labels"))
    for row, segment, (swapped,) in zip(ids, segments, labels, strict=True):
        letters = np.concatenate([row[(segment == side) & (row > 4)] for side in (swapped, 1 - swapped)])
        assert (np.diff(letters) == 1).all()
    assert labels.mean() == pytest.approx(0.5, abs=0.1)
    assert "made for albert" in cli("pretrain", recipe="bert", status=2, **flags).err


def test_no_recipe_is_guessed_for_mixed_records_or_a_later_releases(cli, prepare, tmp_path):
    prepare("gpt")
    flags = prepare("roberta")
    output = cli("pretrain", status=2, **flags | {"input_file": tmp_path / "*.tfrecord"})
    assert "made for gpt and roberta. Choose one with --recipe" in output.err

    (manifest,) = tmp_path.glob("roberta.tfrecord*.json")
    manifest.write_text(manifest.read_text().replace('"roberta"', '"electra"'))
    assert "does not know the recipe 'electra'" in cli("pretrain", status=2, **flags).err


def test_a_run_is_evaluated_by_its_own_recipe_and_not_its_records(cli, prepare):
    flags = prepare("roberta")
    output = cli(
        "pretrain", recipe="gpt", unfreeze_steps=2, do_train=True, do_eval=True, auto=True, held_out_records=0, **flags
    )
    assert "--unfreeze_steps=2 is too long for 4 steps, so this run uses 1" in output.err
    assert "--masked_lm_prob" not in output.err and "muon" not in output.err
    trained = toys.eval_results(flags["output_dir"])
    cli("pretrain", eval_file=flags["input_file"], output_dir=flags["output_dir"])
    assert "next_token_loss" in trained and toys.eval_results(flags["output_dir"]) == pytest.approx(trained, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "modernbert", "spanbert", "gpt", "elmo"])
def test_a_recipe_ends_alike_when_it_is_resumed_on_two_replicas(cli, prepare, tmp_path, recipe):
    flags = prepare("roberta" if recipe == "fast" else recipe)  # the text has one document, so no random sentence
    flags |= {"recipe": recipe, "held_out_records": 0, "dropout": 0, "save_checkpoints_steps": 2}
    cli("pretrain", **flags)
    other = shutil.copytree(flags["output_dir"], tmp_path / "other")
    for name in ("model", "checkpoints/step-4"):
        shutil.rmtree(other / name)
    assert "Resuming at step 2" in cli("pretrain", num_cpu_replicas=2, **flags | {"output_dir": other}).err
    assert toys.trained_alike(flags["output_dir"], other)


@pytest.mark.slow
def test_squad_leaves_elmo_frozen_as_the_other_commands_do(cli, tmp_path):
    elmo, run = tmp_path / "elmo", tmp_path / "run"
    toys.model(LanguageModel(max_seq_length=14, both_ways=True), context="recurrent", embedding_size=6).save(elmo)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "film ?", "context": "a good film", "answer": "good"}))
    cli(
        "squad", auto=False, init_checkpoint=elmo, train_file=tmp_path / "rows.jsonl", output_dir=run, max_seq_length=20
    )
    before, after = resolve(elmo).weights, resolve(run).weights
    assert all((after[name] == before[name]).all() for name in before if name.startswith("encoder."))


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe", [name for name, own in RECIPES.items() if name != "bert" and not own.sets_hyperparameters]
)
def test_a_recipe_lowers_its_held_out_loss_and_then_fine_tunes(cli, shared, tmp_path, recipe):
    text = (shared / "data/corpus/wikipedia-en/wiki_00").read_text("utf-8").split("</doc>\n")
    flags = toys.write_model_files(tmp_path, num_hidden_layers=1, num_attention_heads=2)
    for name, documents in (("train", text[:6]), ("held_out", text[6:9])):
        (tmp_path / f"{name}.txt").write_text("</doc>\n".join(documents), "utf-8")
        paths = {"input_file": tmp_path / f"{name}.txt", "output_file": tmp_path / name, "num_workers": 1}
        cli("prepare", recipe=recipe, vocab_file=flags["vocab_file"], max_seq_length=32, dupe_factor=1, **paths)
    flags |= {"input_file": tmp_path / "train", "eval_file": tmp_path / "held_out", "max_eval_steps": 10}
    cli(
        "pretrain",
        output_dir=tmp_path / "run",
        auto=False,
        learning_rate=0.01,
        num_train_steps=40,
        num_warmup_steps=4,
        eval_steps=5,
        **flags,
    )
    _, first, *_, last = toys.metrics(tmp_path / "run", "eval")
    losses = [name for name in last if name.endswith("_loss") and not name.startswith(("next_sentence", "word_freq"))]
    assert all(last[name] < first[name] - 0.2 for name in losses)

    (tmp_path / "table.csv").write_text("text,label\nthe good film,x\nbad bad,y\n")
    flags = {"train_file": tmp_path / "table.csv", "max_seq_length": 16, "num_train_steps": 30, "learning_rate": 0.02}
    output = cli("classify", auto=False, init_checkpoint=tmp_path / "run", output_dir=tmp_path / "tuned", **flags)
    new = re.findall(r"The checkpoint(?: has no|'s) (\w+)[^.]*, so a new one", output.err)
    assert new and set(new) <= {"pooler", "classifier", "reader"}
    assert resolve(tmp_path / "tuned").config == resolve(tmp_path / "run").config
    answers = cli("predict", "the good film", "bad bad", model=tmp_path / "tuned").out
    assert [line[11] for line in answers.splitlines()] == ["x", "y"]
