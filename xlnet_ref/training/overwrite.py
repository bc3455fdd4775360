"""A finished run takes the place of an older model, in steps that can be repeated after a crash."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ..checkpoint.folder import CONFIG
from ..checkpoint.save import checkpoint_files
from ..errors import XLNetError
from ..files.atomic import LOCK, new_file
from ..files.reading import read_json

NEW_RUN = "new-run"  # the subfolder in which it lives until then
_PLAN = "replacing.json"


def check_replaceable(folder: Path, names: list[str]) -> None:
    own = checkpoint_files(folder)
    for path in (folder / name for name in names):
        if os.path.lexists(path) and path not in own:
            raise XLNetError(
                f"Will not replace {path}: xlnet-ref did not write it. "
                "Move it away, or choose another folder."
            )


def replace_model(folder: Path) -> None:
    """With the one in its subfolder. `finish_replacing` can complete it after a crash."""
    new = [path.name for path in checkpoint_files(folder / NEW_RUN)]
    check_replaceable(folder, new)
    old = [path.relative_to(folder).as_posix() for path in checkpoint_files(folder)]
    plan = {"delete": [name for name in old if name not in new], "move": new}
    with new_file(folder / NEW_RUN / _PLAN) as path:
        path.write_text(json.dumps(plan), "utf-8")
    finish_replacing(folder)


def is_half_replaced(folder: Path) -> bool:
    return (folder / NEW_RUN / _PLAN).exists()


def finish_replacing(folder: Path) -> None:
    """The config goes first and comes last, so a mixture of two models never loads."""
    source = folder / NEW_RUN
    plan = read_json(source / _PLAN)
    if (source / CONFIG).exists():
        for name in (CONFIG, *plan["delete"]):
            if (path := folder / name).parent.resolve().is_relative_to(folder.resolve()):
                path.unlink(missing_ok=True)
        for name in sorted(plan["move"], key=CONFIG.__eq__):
            if (path := source / Path(name).name).exists():
                path.replace(folder / path.name)
    (source / _PLAN).unlink()
    (source / LOCK).unlink(missing_ok=True)
    for emptied in {source, *((folder / name).parent for name in plan["delete"])} - {folder}:
        with suppress(OSError):  # a file of the user's stays
            emptied.rmdir()
