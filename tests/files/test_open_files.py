"""Windows renames and deletes nothing that is open or mapped, nor a folder that holds such a file.

Wine allows the last of these, so Linux's own list of a process's files is the judge.
"""

import json
import subprocess
import sys

import pytest

from tests.training.runs import small_model, write_corpus, write_reviews

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = """
import gc, json, os, sys
from pathlib import Path
from xlnet_onnx.cli import main

def held():
    links = [f"/proc/self/fd/{n}" for n in os.listdir("/proc/self/fd")]
    files = [os.readlink(link) for link in links if os.path.isfile(link)]
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {*files, *(line.split(maxsplit=5)[-1] for line in lines)}

def hook(event, arguments):
    if event in ("os.rename", "os.remove", "shutil.rmtree"):
        for path in map(os.path.abspath, arguments[: 2 if event == "os.rename" else 1]):
            for file in held():
                if file == path or file.startswith(path + "/"):
                    print("HELD", event, file)

gc.disable()  # nothing may depend on when it runs
sys.addaudithook(hook)
for words in json.loads(sys.argv[1]):
    print("STATUS", main(words))
with open("control", "w"):
    os.rename("control", "moved")
"""


def test_nothing_that_we_rename_or_delete_is_open(tmp_path):
    model = [*map(str, small_model(tmp_path)), "--steps=2", "--quiet"]
    reviews, corpus = str(write_reviews(tmp_path)), str(write_corpus(tmp_path))
    job = ["embed", "bundle", "--input", reviews, "--text-column=text", "--output"]
    works = [
        ["pretrain", corpus, *model, "--length=16", "--out=lm"],
        ["finetune", "classify", reviews, *model, "--eval", reviews, "--keep-best=f1", "--out=run"],
        ["export", "run", "bundle"],
    ]
    works += [[*words, "--overwrite"] for words in works]
    fails = [["export", "run", "int8", "--precision=int8", "--tolerance=1e-9"]]
    outputs = [[*job, f"out.{kind}"] for kind in ("csv", "jsonl", "npy", "parquet")]
    outputs += [[*words, again] for words in outputs for again in ("--resume", "--overwrite")]
    command = [sys.executable, "-c", PROGRAM, json.dumps(works + fails + outputs)]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = said.stdout.splitlines()
    statuses = [int(line.split()[1]) for line in lines if line.startswith("STATUS")]
    assert statuses == [0] * len(works) + [2] + [0] * len(outputs), said.stderr
    assert [x for x in lines if x.startswith("HELD")] == [f"HELD os.rename {tmp_path}/control"]
