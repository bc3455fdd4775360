"""`load` checks what it uses, and an engine outlives its folder, a fork and a change of owner."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import xlnet_onnx
from xlnet_onnx.cli import main
from xlnet_ref import XLNetError

RELEASED = Path(__file__).parents[2] / "released"
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "name",
    [
        "weights.bin",
        "engine.onnx",
        "head.onnx",
        "move.onnx",
        "spiece.model",
        "tokenizer_config.json",
    ],
)
def test_one_changed_bit_is_refused(bundle, name, capsys):
    damage(bundle / name)
    with pytest.raises(XLNetError, match=f"{name} has changed since the export"):
        xlnet_onnx.load(bundle)
    assert main(["classify", str(bundle), "a text"]) == 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_older_bundle_is_checked_too(tmp_path, version):
    bundle = shutil.copytree(RELEASED / f"version{version}/bundle", tmp_path / "bundle")
    damage(bundle / "weights.bin")
    with pytest.raises(XLNetError, match=r"weights\.bin has changed"):
        xlnet_onnx.load(bundle)


def test_an_edited_config_is_refused(bundle):
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    manifest["config"]["id2label"] = {"0": "LABEL_1", "1": "LABEL_0"}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(XLNetError, match=r"manifest\.json has changed"):
        xlnet_onnx.load(bundle)


def test_files_that_the_export_did_not_write_change_nothing(exported, bundle):
    (bundle / "config.json").write_text('{"transformers_version": "5.0.0"}')
    (bundle / "added_tokens.json").write_text('{"a text": 400}')
    (bundle / "modules.json").write_text("no JSON")
    pair = [("a text", "")]
    assert xlnet_onnx.load(bundle, threads=1).classify(pair) == exported().engine.classify(pair)


FORKING = """
import os, shutil, signal, sys, threading, xlnet_onnx
bundle, other = sys.argv[1:]
engine, stop = xlnet_onnx.load(bundle, threads=2), threading.Event()
text = "a text of several windows " * 9
ask = lambda: (engine.embed([text], window=16).tolist(), engine.generate("a", num_beams=2).text)
expected = ask()

def child():
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.alarm(60)
    try:
        os._exit(0 if ask() == expected else 1)
    except ValueError as error:
        os._exit(2 if "forked process must open its bundle again" in str(error) else 3)

def busy(work):
    while not stop.is_set():
        work()

works = ask, ask, lambda: xlnet_onnx.load(other)
threads = [threading.Thread(target=busy, args=[work]) for work in works]
for thread in threads:
    thread.start()
print({child() for _ in range(12)})
stop.set()
for thread in threads:
    thread.join()
os.chmod(f"{bundle}/weights.bin", 0o400)
print(child())
os.rename(bundle, f"{bundle}.old")
print(child())
shutil.copytree(other, bundle)
print(child())
shutil.rmtree(bundle)
shutil.copytree(f"{bundle}.old", bundle)
print(child(), ask() == expected)
"""


@forks
def test_a_forked_child_opens_the_bundle_again(exported, tmp_path):
    bundle = shutil.copytree(exported("language").bundle, tmp_path / "bundle")
    command = [sys.executable, "-c", FORKING, bundle, exported("language", seed=1).bundle]
    said = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert said.stdout.split() == ["{0}", "0", "2", "2", "0", "True"]
