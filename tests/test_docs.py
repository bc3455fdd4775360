"""The README and docs/ hold no dead link or name, and their examples run."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.models import random_model
from xlnet_ref.checkpoint.config import Seq2Seq

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\[((?:[^\[\]`]|`[^`]*`)*)\]\(([^)\s]+)[^)]*\)")
OTHER_LINK = re.compile(r'(?:src|href)="([^"]+)"|^\[[^\]]+\]: +(\S+)', re.MULTILINE)
PEER_IMPORT = re.compile(r"^\s*(?:import|from) (torch|transformers)\b", re.MULTILINE)

MODELS = {
    "language-model": ("language", {}),
    "classifier": ("sequence", {"labels": ("negative", "positive")}),
    "tagger": ("token", {"labels": ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")}),
    "answerer": ("beam", {}),
    "chooser": ("choice", {}),
    "dates": ("language", {"seq2seq": Seq2Seq(512, 8, True)}),
    "entailment": ("sequence", {"labels": ("contradiction", "neutral", "entailment")}),
}


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """GitHub's anchor for each heading."""
    found = []
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", LINK.sub(r"\1", heading).lower()).replace(" ", "-")
        found.append(slug)
        yield slug if found.count(slug) == 1 else f"{slug}-{found.count(slug) - 1}"


def defined_names(path):
    names = {path.stem, path.name}
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        if isinstance(node, ast.Module | ast.ClassDef):
            for statement in node.body:
                targets = getattr(statement, "targets", [getattr(statement, "target", None)])
                names |= {target.id for target in targets if isinstance(target, ast.Name)}
    return names


def dead_links(page):
    """A link written [`name`](file.py) also promises that the file defines that name."""
    text = prose(page)
    others = [("", src or reference) for src, reference in OTHER_LINK.findall(text)]
    for label, target in LINK.findall(text) + others:
        if re.match(r"[a-z]+:", target):
            continue
        file, _, anchor = unquote(target).partition("#")
        path = page.parent / file if file else page
        name = re.fullmatch(r"`(?:\w+\.)*?(\w+(?:\.py)?)(?:\(\))?`", label)
        if not path.exists() or file.startswith("/"):
            yield f"{target}: no such file"
        elif anchor and (path.suffix != ".md" or anchor not in anchors(path)):
            yield f"{target}: no such heading"
        elif name and path.suffix == ".py" and name[1] not in defined_names(path):
            yield f"{target}: does not define {name[1]}"


def examples(page):
    for indent, language, code in BLOCK.findall(page.read_text("utf-8")):
        needs_absent_peer = not all(map(find_spec, PEER_IMPORT.findall(code)))
        if language in ("python", "sh") and not needs_absent_peer:
            yield language, re.sub(f"^{indent}", "", code, flags=re.MULTILINE)


def commands(page):
    for language, code in examples(page):
        if language == "python":
            yield code, [sys.executable, "-c", code]
        elif sys.platform != "win32":
            yield code, ["bash", "-e", "-o", "pipefail", "-c", code]
        else:  # it has no such shell, but can run the lines that are our own commands
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("xlnet-") and not re.search("[|<>]", re.sub('".*"', "", line)):
                    program, *words = shlex.split(line, comments=True)
                    yield line, [sys.executable, "-m", program.replace("-", "_"), *words]


def failures(page, folder):
    """Each block is a process of its own, so only files carry over to the next."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for code, command in commands(page):
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"PATH": search_path, "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        if result.returncode:
            yield f"{code}\nexited with {result.returncode}:\n{result.stderr[-2000:]}"


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    """Random models in place of the tutorial's, which take a minute to train."""
    import xlnet_onnx

    folder = tmp_path_factory.mktemp("examples")
    for name, (head, settings) in MODELS.items():
        random_model(head, text=True, dtype="float32", **settings).save(folder / name)
        xlnet_onnx.export(folder / name, folder / f"{name}-bundle")
    paragraphs = (ROOT / "docs/spec.md").read_text("utf-8")
    (folder / "corpus.txt").write_text(paragraphs * 2, "utf-8")
    opinions = {"positive": ["good", "great", "fine"], "negative": ["bad", "dull", "poor"]}
    for file, things in ("train.tsv", "film book plot cast song show"), ("dev.tsv", "play story"):
        rows = [
            f"the {thing} was {word}\t{label}\n"
            for thing in things.split()
            for label, words in opinions.items()
            for word in words
        ]
        (folder / file).write_text("".join(["text\tlabel\n", *rows]), "utf-8")
    return folder


@each_page
def test_links_are_alive(page):
    assert not (dead := list(dead_links(page))), "\n".join(dead)


def test_the_tests_that_the_pages_name_exist():
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", prose(page))}
    code = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert named
    assert not named - set(re.findall(r"^def (test_\w+)", code, re.MULTILINE))


def test_every_image_is_shown():
    text = "".join(map(prose, PAGES))
    assert not [x.name for x in ROOT.glob("docs/images/*") if f"images/{x.name})" not in text]


@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL], ids=lambda page: page.name)
def test_examples_run(page, example_files, tmp_path):
    folder = shutil.copytree(example_files, tmp_path / "page")
    assert not (failed := list(failures(page, folder))), "\n\n".join(failed)


@pytest.mark.peers
@pytest.mark.parametrize("page", [p for p in PAGES if PEER_IMPORT.search(p.read_text("utf-8"))])
def test_examples_with_transformers_run(page, example_files, tmp_path):
    assert find_spec("transformers")
    test_examples_run(page, example_files, tmp_path)


def test_the_tutorial_starts_from_nothing_and_makes_what_the_other_pages_use(
    example_files, tmp_path
):
    assert not (failed := list(failures(TUTORIAL, tmp_path))), "\n\n".join(failed)
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(example_files))


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_the_checks_notice_a_broken_page(tmp_path):
    (tmp_path / "code.py").write_text("def alive():\n    local = 1\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`, here\n[ok](#a-title-here) [`alive`](code.py) [`code.py`](code.py)\n"
        '[a](gone.md) [b](page.md#gone) [`local`](code.py) <img src="gone.png">\n'
        "```sh\ntouch made\n```\n```python\nopen('made')\n```\n```text\n[c](gone.md)\n```\n"
        "```sh\nfalse | cat\ntrue\n```\n- item\n  ```python\n  1 / 0\n  ```\n"
    )
    assert len(list(dead_links(page))) == 4
    assert len(list(failures(page, tmp_path))) == 2
