"""Plant faults in a temporary copy of the code, one at a time, and see that the tests fail."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .parts import PARTS, SAMPLE

ROOT = Path(__file__).parents[2]
COPIED = ("xlnet_ref", "export", "tests", "golden", "docs")


def set_up_cosmic_ray() -> Path:
    folder = ROOT / ".venv-audit"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "cosmic-ray==8.9.0"], check=True)
    return python


def copied(tree: Path) -> Path:
    for name in COPIED:
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    return tree


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.audit", description=__doc__)
    add = parser.add_argument
    add(
        "only", nargs="*", help="only faults whose names start so: `mistake`, `tasks/fill._sampled`"
    )
    add("--part", choices=PARTS, action="append", help="may be repeated (default: all)")
    add("--sample", type=int, default=SAMPLE, help="of a slow part's mutants; 0 takes all")
    add("--seed", type=int, default=0, help="chooses the sample (default: 0)")
    add("--cosmic-ray-python", type=Path, metavar="PATH", help="has cosmic-ray (default: install)")
    arguments = parser.parse_args()
    parts, only = arguments.part or list(PARTS), arguments.only
    with tempfile.TemporaryDirectory() as scratch:
        # A copy for each part, as they run side by side and faults are written to disk.
        trees = {part: copied(Path(scratch, part)) for part in parts}
        mutants = Path(scratch, "mutants.json")
        mutants.write_text("[]")
        if not (only and all(name.startswith("mistake") for name in only)):
            try:
                tool = (arguments.cosmic_ray_python or set_up_cosmic_ray()).absolute()
                command = [tool, "-m", "tests.audit.generate", mutants, *parts]
                subprocess.run(command, cwd=trees[parts[0]], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"cosmic-ray made no mutants: {error}")

        def audit(part: str) -> tuple[int, str]:
            # Forking is safe only without BLAS threads.
            env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
            env |= {"PYTHONPATH": str(trees[part] / "export"), "ORT_DISABLE_TELEMETRY": "1"}
            given = map(str, [mutants, part, arguments.sample, arguments.seed, *only])
            command = [sys.executable, "-m", "tests.audit.judge", *given]
            ran = subprocess.run(
                command, cwd=trees[part], env=env, stdout=subprocess.PIPE, text=True
            )
            print(ran.stdout, end="", flush=True)
            return ran.returncode, ran.stdout

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            statuses, reports = zip(*pool.map(audit, parts), strict=True)
    if not any(statuses + reports):
        sys.exit(f"No fault's name starts with {only[0]!r}. Try `mistake`, or a module.")
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
