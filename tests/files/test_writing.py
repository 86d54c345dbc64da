"""An output appears whole or not at all, the old one survives a failure, and a user's own files stay."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

import bert_tf
from bert_tf import InputError, files
from bert_tf.tasks.classification.task import Classification
from bert_tf.training.run_folder import RunFolder
from tests import jobs, toys
from tests.conftest import ROOT

# Not print(flush=True): Python 3.14 runs no signal handler after a call with keywords, and the read would then block.
WAIT = "print(); sys.stdout.flush(); sys.stdin.read()"
WRITE_FILE = f"with files.writing(sys.argv[1]) as out: out.write(b'new'); {WAIT}"
WRITE_FOLDER = f"with files.scratch_folder(sys.argv[1]) as scratch: files.write_text(scratch + '/a', 'new'); {WAIT}"
HOLD_FOLDER = f"with files.locked(sys.argv[1]): {WAIT}"


def python(code, *arguments):
    return [sys.executable, "-c", f"import sys; from bert_tf import files\n{code}", *map(str, arguments)]


@contextlib.contextmanager
def another_process(code, path):
    """It is in the middle of its work for the length of the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(python(code, path), cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        yield process
        process.communicate()


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    task = Classification(labels=("a", "b"), max_seq_length=9)
    toys.model(task, num_hidden_layers=1).save(folder := tmp_path_factory.mktemp("model"))
    return folder


def test_a_second_writer_of_one_file_is_refused(cli, model, tmp_path):
    with another_process(WRITE_FILE, tmp_path / "out"):
        error = cli("predict", "good", model=model, output_file=tmp_path / "out", status=2).err
    assert "Another command is writing" in error and tree(tmp_path) == {"out": b"new"}


@pytest.mark.parametrize("code", [WRITE_FILE, WRITE_FOLDER])
def test_sigterm_leaves_nothing_behind(tmp_path, code):
    with another_process(code, tmp_path / "out") as process:
        assert tree(tmp_path)
        process.send_signal(signal.SIGTERM)
        process.wait()
    assert tree(tmp_path) == {}


def test_the_next_command_clears_what_a_killed_one_left(tmp_path):
    with another_process(WRITE_FILE, tmp_path / "out") as process:
        process.kill()
    files.write_text(tmp_path / "out", "next")
    assert tree(tmp_path) == {"out": b"next"}


def test_standard_output_is_appended_to(tmp_path):
    (tmp_path / "all").write_text("old ")
    with open(tmp_path / "all", "ab") as stream:
        subprocess.run(python("files.write_text('/dev/stdout', 'new')"), cwd=ROOT, stdout=stream, check=True)
    assert tree(tmp_path) == {"all": b"old new"}


def test_files_that_belong_together_come_back_if_one_cannot_move_in(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if source.endswith(".b.partial"):
            raise OSError("refused")
        real(source, target)

    for name in "ab":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(OSError, match="refused"), files.replacing() as stage:
        for name in "ab":
            files.write_text(stage(str(tmp_path / name)), "new")
    assert tree(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("words", [["--help"], ["vocab", "--help"]])
def test_help_ends_quietly_when_its_reader_has_left(words):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "run_scripts.cli", *words]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_run_folder_is_held_to_score_too_and_overwrite_spares_a_users_files(cli, tmp_path):
    name, flags = jobs.fine_tuning(tmp_path, num_train_steps=2, auto=False, output_dir=(run := tmp_path / "run"))
    cli(name, **flags)
    before, stale = tree(run), RunFolder(run)
    with another_process(HOLD_FOLDER, run):
        assert "Another command is at work" in cli(name, **flags, do_eval=True, status=2).err
    assert tree(run) == before

    shutil.copytree(run / "model", run / "checkpoints/my_best")
    for own in ("notes.txt", "model/README.md", "checkpoints/step-2/notes.txt"):
        (run / own).write_text("mine")
    best = tree(run / "checkpoints/my_best")
    cli(name, **flags | {"num_train_steps": 1}, overwrite=True)
    assert tree(run / "checkpoints/my_best") == best and list(tree(run).values()).count(b"mine") == 3
    with pytest.raises(InputError, match="Another run has begun"):  # as where there are no locks
        stale.write_result("late.txt", "")
    assert RunFolder(run).record["total_steps"] == 1


FULL_DISK = """
import contextlib, os, shutil, bert_tf
from run_scripts.cli import main
model, disk, copy = sys.argv[1:]
shutil.copytree(model, disk + '/model')
assert main(['export', f'--model={model}', f'--output_dir={disk}/served', '--notext_signature']) == 0
files.write_text(disk + '/out', 'old')
shutil.copytree(disk, copy + '/before')
with contextlib.suppress(OSError), open(disk + '/filler', 'wb', buffering=0) as filler:
    while filler.write(bytes(4096)): pass
statuses = [main(['predict', 'good', f'--model={model}', f'--output_file={disk}/out'])]
os.truncate(disk + '/filler', os.path.getsize(disk + '/filler') - 8192)  # so that the next ones can begin
statuses += [main(['export', f'--model={model}', f'--output_dir={disk}/{name}', '--overwrite', '--notext_signature'])
             for name in ('served', 'new')]
try:
    bert_tf.load(model).save(disk + '/model')
except OSError as error:
    print(statuses, error)
os.remove(disk + '/filler')
shutil.copytree(disk, copy + '/after')
"""


@pytest.mark.slow
def test_a_full_disk_costs_nothing_that_was_there(model, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this machine lets no process mount a small disk of its own")
    command = [*mounted, *python(FULL_DISK, model, disk, tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == f"[2, 2, 2] [Errno 28] No space left on device: '{disk}/model'\n", done.stderr
    assert done.stderr.count("No space left on device") == 3 and "Traceback" not in done.stderr
    assert tree(tmp_path / "after") == tree(tmp_path / "before")
    assert bert_tf.Tokenizer.from_pretrained(tmp_path / "after/served").vocabulary == toys.VOCABULARY
