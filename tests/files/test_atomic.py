"""Writing never costs users a file of their own."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from xlnet_onnx.running.bundle import bundle_files
from xlnet_ref import XLNetError
from xlnet_ref.checkpoint.save import checkpoint_files
from xlnet_ref.files.atomic import check_file, check_folder, guarded_file, new_folder

RELEASED = Path(__file__).parents[1] / "released/version1"
CONFIG = json.dumps({"xlnet_ref_format": 1})


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def save(folder, files=(), *, meanwhile=lambda: None, overwrite=True, inputs=()):
    with new_folder(folder, overwrite=overwrite, own=checkpoint_files, inputs=inputs) as temporary:
        fill(temporary, {"config.json": CONFIG, "model.safetensors": "new", **dict(files)})
        meanwhile()


@pytest.mark.parametrize("own", [checkpoint_files, bundle_files])
@pytest.mark.parametrize(
    "files",
    [
        {"config.json": '{"port": 80}', "manifest.json": '{"files": {"data": {}}}', "data": "x"},
        {"config.json": "not JSON", "manifest.json": "[]", ".git/HEAD": "main"},
        {"config.json": '{"xlnet_ref_format": 1, "transformers_version": "5.0"}'},
    ],
)
def test_a_folder_that_others_wrote_is_not_replaced(tmp_path, own, files):
    with pytest.raises(XLNetError, match="did not write it"):
        check_folder(fill(tmp_path, files), overwrite=True, own=own)


@pytest.mark.parametrize(("name", "own"), [("run", checkpoint_files), ("bundle", bundle_files)])
def test_released_folders_are_known_as_ours(name, own):
    assert sorted(own(RELEASED / name)) == sorted((RELEASED / name).iterdir())


def test_only_our_files_are_replaced(tmp_path):
    theirs = {"README.md": "notes", ".git/HEAD": "main", "data/a": "a", "log.jsonl": "theirs"}
    folder = fill(tmp_path, theirs)
    fill(folder, {"config.json": CONFIG, "tokenizer_config.json": "old", "spiece.model": "old"})
    save(folder)
    assert contents(folder) == theirs | {"config.json": CONFIG, "model.safetensors": "new"}


def test_a_file_of_theirs_under_a_name_that_we_need_stops_the_write(tmp_path):
    before = {"config.json": CONFIG, "model.safetensors": "old", "spiece.model": "theirs"}
    with pytest.raises(XLNetError, match=r"spiece\.model: xlnet-ref did not write it"):
        save(fill(tmp_path, before), {"spiece.model": "ours"})
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_an_input_is_never_replaced(tmp_path):
    folder = fill(tmp_path / "out", {"config.json": CONFIG, "model.safetensors": "old", "a/b": ""})
    (tmp_path / "links").mkdir()
    (tmp_path / "links/model.safetensors").symlink_to(folder / "model.safetensors")
    for source in (folder, folder / "a", str(folder / "a/b"), tmp_path / "links"):
        with pytest.raises(XLNetError, match="is inside it"):
            save(folder, inputs=[None, "hub/id", "-", source])


@pytest.mark.parametrize(
    ("overwrite", "files"),
    [(False, {"config.json": CONFIG}), (False, {"notes": "a"}), (True, {"config.json": "{}"})],
)
def test_a_folder_that_appears_during_the_work_stays(tmp_path, overwrite, files):
    with pytest.raises(XLNetError, match="already exists"):
        save(tmp_path / "out", overwrite=overwrite, meanwhile=lambda: fill(tmp_path / "out", files))
    assert contents(tmp_path) == {f"out/{name}": text for name, text in files.items()}


def test_a_folder_that_a_file_browser_has_seen_is_empty(tmp_path):
    save(fill(tmp_path / "out", {".DS_Store": "", "desktop.ini": ""}), overwrite=False)
    assert (tmp_path / "out/config.json").exists() and (tmp_path / "out/.DS_Store").exists()


def test_an_empty_folder_is_filled_from_within_as_a_mount_point_must_be(tmp_path):
    folder = tmp_path / "volume"
    (folder / "lost+found").mkdir(parents=True)
    inode, beside = folder.stat().st_ino, []
    save(folder, overwrite=False, meanwhile=lambda: beside.extend(tmp_path.iterdir()))
    assert (beside, folder.stat().st_ino) == ([folder], inode)
    assert sorted(os.listdir(folder)) == ["config.json", "lost+found", "model.safetensors"]


@pytest.mark.parametrize("moves", range(4))
def test_a_failure_while_files_change_places_restores_them(tmp_path, monkeypatch, moves):
    before = {"config.json": CONFIG + " ", "model.safetensors": "old"}
    rename, count = Path.rename, iter(range(99))

    def failing(source, target):
        if next(count) == moves:
            assert moves == 0 or not (tmp_path / "config.json").exists()
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(XLNetError, match="No space left"):
        save(fill(tmp_path, before))
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_leaves_nothing_behind(tmp_path):
    program = """
import pathlib, signal
from xlnet_ref.files.atomic import new_file, new_folder
with new_folder(pathlib.Path("out"), overwrite=False, own=lambda _: []) as folder:
    with new_file(folder / "weights") as path:
        path.write_text("half")
        signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("notes", {}, "delete it first"),
        ("notes", {"overwrite": False}, "overwrite=True"),
        ("texts", {"overwrite": True, "is_own": bool}, "also an input"),
        ("model/weights", {"overwrite": True}, "part of an input"),
        ("model", {"overwrite": True}, "not an ordinary file"),
        ("nowhere/out", {}, "there is no folder"),
    ],
)
def test_a_file_that_may_not_be_replaced(tmp_path, name, options, message):
    fill(tmp_path, {"notes": "", "texts": "", "model/weights": ""})
    with pytest.raises(XLNetError, match=message):
        check_file(tmp_path / name, inputs=[tmp_path / "texts", tmp_path / "model"], **options)


@pytest.mark.parametrize("options", [{"overwrite": True}, {"is_own": bool}])
def test_a_file_that_may_be_replaced(tmp_path, options):
    with guarded_file(fill(tmp_path, {"out": "old"}) / "out", **options) as temporary:
        temporary.write_text("new")
    assert contents(tmp_path) == {"out": "new"}


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    with pytest.raises(XLNetError, match="already exists"), guarded_file(tmp_path / "out") as path:
        shutil.copy(fill(tmp_path, {"out": "theirs"}) / "out", path)
    assert contents(tmp_path) == {"out": "theirs"}
