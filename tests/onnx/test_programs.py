"""Both programs, as processes."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import xlnet_onnx.cli
import xlnet_ref.cli.main
from xlnet_onnx.running.opening import open_bundle
from xlnet_ref import __version__
from xlnet_ref.tasks.task import TASKS

PROGRAMS = {"xlnet-ref": xlnet_ref.cli.main.main, "xlnet-onnx": xlnet_onnx.cli.main}


def printed(main, capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(arguments))
    assert stopped.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_has_an_example_and_a_version(program, capsys):
    main = PROGRAMS[program]
    commands = re.findall(r"^    ([\w-]+)", printed(main, capsys, "--help"), re.MULTILINE)
    assert len(commands) >= 13
    for command in commands:
        assert f"example:\n  {program} {command}" in printed(main, capsys, command, "--help")
        assert printed(main, capsys, command, "--version") == f"{program} {__version__}\n"


def test_an_unknown_flag_points_to_its_commands_help(capsys):
    with pytest.raises(SystemExit):
        xlnet_onnx.cli.main(["classify", "bundle", "a text", "--colour"])
    assert "--colour. See `xlnet-onnx classify --help`" in capsys.readouterr().err


def test_only_paper_repeats_a_class_name():
    root = Path(__file__).parents[2]
    files = [*root.glob("xlnet_ref/**/*.py"), *root.glob("export/**/*.py")]
    texts = [path.read_text("utf-8") for path in files if path.name != "paper.py"]
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_both_programs_evaluate_alike(exported, tmp_path, capsys):
    pair, path = exported(), tmp_path / "dev.tsv"
    path.write_text("".join(f"text number {n * n}\t{n % 2}\n" for n in range(30)))
    results = []
    for main, model in zip(PROGRAMS.values(), (pair.source, pair.bundle), strict=True):
        assert main(["evaluate", str(model), str(path), "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1]
    assert results[0]["count"] == 30


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_few_texts_give_the_same_scores_without_packing(exported, capsys, monkeypatch, precision):
    pair, opened = exported("sequence", precision), []
    expected = pair.engine.classify(["some text"])[0].scores

    def recorded(*arguments, **options):
        opened.append(open_bundle(*arguments, **options))
        return opened[-1]

    monkeypatch.setattr(xlnet_onnx.cli, "open_bundle", recorded)
    assert xlnet_onnx.cli.main(["classify", str(pair.bundle), "some text", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(expected, abs=1e-5)
    options = opened[0].sessions.opened("engine").session.get_session_options()
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_a_run_that_is_cut_short_ends_quietly(exported, tmp_path, ending):
    path = tmp_path / "texts.txt"
    path.write_text("some text\n" * 200_000)
    command = [sys.executable, "-m", "xlnet_onnx", "classify", exported().bundle, "--input", path]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline()
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == {"closed pipe": 141, "Ctrl-C": 130}[ending]


@pytest.mark.parametrize("package", ["xlnet_ref", "xlnet_onnx"])
def test_ctrl_c_during_the_imports_ends_quietly(package):
    program = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, args):
    if event == "import" and args[0] == "numpy":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("{package}", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


def test_serving_imports_neither_onnx_nor_a_framework(exported):
    program = (
        "import sys, xlnet_onnx; xlnet_onnx.load(sys.argv[1]).classify(['a']);"
        "print(*{'onnx', 'torch', 'matplotlib', 'xlnet_ref.training'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, exported().bundle]) == b"\n"


def test_a_first_answer_imports_no_more_than_it_did(exported):
    """Each of our modules costs about a millisecond at the start, and a library far more."""
    program = (
        "import sys, numpy, onnxruntime, sentencepiece; before = set(sys.modules);"
        "from xlnet_onnx.__main__ import main; main(); print(*set(sys.modules) - before)"
    )
    command = [sys.executable, "-c", program, "classify", exported().bundle, "a"]
    imported = subprocess.check_output(command, text=True).splitlines()[-1].split()
    packages = Counter(name.split(".")[0] for name in imported)
    allowed = {"xlnet_ref", "xlnet_onnx", "onnxruntime", "numpy", "google_crc32c"}
    assert packages.keys() - sys.stdlib_module_names <= allowed and "numpy.random" not in imported
    assert packages["xlnet_ref"] + packages["xlnet_onnx"] <= 88
    assert [name for name in TASKS if f"xlnet_ref.tasks.{name}" in imported] == ["classify"]
    assert not {"asyncio", "concurrent", "http", "multiprocessing", "ssl"} & packages.keys()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize("before", ["", "engine.classify(['a'])"])
def test_a_forked_process_answers_and_ends(exported, before):
    """Closing an inherited session would wait for threads that the child does not have."""
    program = f"""
import os, signal, sys, xlnet_onnx
engine = xlnet_onnx.load(sys.argv[1], threads=2)
{before}
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(60)
print(engine.classify(["some text"])[0].score)
"""
    scores = subprocess.check_output([sys.executable, "-c", program, exported().bundle]).split()
    expected = exported().model.classify(["some text"])[0].score
    assert [float(score) for score in scores] == pytest.approx([expected] * 2, abs=1e-5)


def test_without_onnx_verify_works_and_export_names_it(exported, tmp_path):
    program = """
import sys
sys.modules["onnx"] = None
from xlnet_onnx.cli import main
sys.exit(main(["verify", sys.argv[1]]) or main(["export", *sys.argv[2:]]))
"""
    paths = exported().bundle, exported().source, tmp_path / "bundle"
    done = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    assert (done.returncode, "matches its manifest" in done.stdout) == (2, True)
    assert done.stderr.startswith("error: this command needs onnx")
