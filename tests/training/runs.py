"""Small files to train on, and the commands that do so."""

import json
import os
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from tests.models import SIZES, small_tokenizer
from xlnet_ref.cli import training
from xlnet_ref.cli.common import new_program, run_program
from xlnet_ref.text.tokenizer.saving import save_tokenizer
from xlnet_ref.training.loop import add_gradients
from xlnet_ref.training.numpy_trainer import NumpyTrainer
from xlnet_ref.training.ranks import Ranks
from xlnet_ref.training.trainer import State, UpdateRule

THINGS = ["class", "name", "value", "object", "function", "list", "type", "code"]
REVIEWS = [(f"the {thing} is {word}", word) for thing in THINGS for word in ("true", "false")]

FORKER = Path(sys.executable).with_name("mpiexec.gforker")
needs_mpi = pytest.mark.cluster


def on_two_ranks(*python_arguments):
    """Python on two MPI ranks, with no network socket.

    MPICH's usual mpiexec listens on every interface. Its forker reaches the ranks through
    inherited socket pairs instead, and the ranks are told to use nothing but shared memory.
    """
    environment = {key: value for key, value in os.environ.items() if key != "MPIEXEC_USE_PORT"}
    environment |= {"MPICH_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "200"}
    command = [FORKER, "-n", "2", sys.executable, *map(str, python_arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def small_model(folder):
    """The options for a very small model, whose files are written to `folder`."""
    (folder / "shape.json").write_text(json.dumps(SIZES | {"initializer_range": 0.2}))
    (folder / "vocabulary").mkdir(exist_ok=True)
    save_tokenizer(small_tokenizer(), folder / "vocabulary")
    return ["--config", folder / "shape.json", "--tokenizer", folder / "vocabulary"]


def write_corpus(folder):
    (folder / "corpus.txt").write_text("\n".join(topics.values())[:30_000], "utf-8")
    return folder / "corpus.txt"


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_reviews(folder):
    return write_rows(folder / "reviews.jsonl", [{"text": a, "label": b} for a, b in REVIEWS])


def gradients(job, config, tensors, step):
    """A step's loss and summed gradients, as the loop finds them."""
    trainer, found = NumpyTrainer(config, State(tensors), UpdateRule()), []
    loss, _ = add_gradients(job, trainer, 0, step, Ranks())
    trainer.reduce(found.append)
    return loss, dict(zip(tensors, found, strict=True))


def main(*words):
    parser, commands = new_program("xlnet-ref", "", "")
    training.register(commands)
    try:
        return run_program(parser, [*map(str, words), "--quiet", "--json"])
    except SystemExit as exit:
        return exit.code


def result_of(capsys, *words):
    """What a command that succeeds prints, and its warnings."""
    status, printed = main(*words), capsys.readouterr()
    assert status == 0, printed.err
    return json.loads(printed.out), printed.err


def refusal(capsys, *words):
    status, printed = main(*words), capsys.readouterr()
    assert (status, printed.out) == (2, "")
    return printed.err
