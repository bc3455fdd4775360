"""Plant faults in a temporary copy of the spec, one at a time, and see that the tests fail."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
COPIED = ("xlnet_ref", "export", "tests", "golden", "audit", "docs")


def set_up_cosmic_ray() -> Path:
    folder = ROOT / ".venv-audit"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "cosmic-ray==8.9.0"], check=True)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m audit", description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        help="only the faults whose names start so: `mistake`, `masks`, `ops.softmax`",
    )
    parser.add_argument(
        "--cosmic-ray-python",
        type=Path,
        metavar="PATH",
        help="an interpreter that has cosmic-ray (default: install it)",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tree, mutants = Path(scratch, "tree"), Path(scratch, "mutants.json")
        for name in COPIED:
            shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", tree)
        mutants.write_text("[]")
        if not (arguments.only and all(name.startswith("mistake") for name in arguments.only)):
            try:
                tool = (arguments.cosmic_ray_python or set_up_cosmic_ray()).absolute()
                subprocess.run([tool, "-m", "audit.generate", mutants], cwd=tree, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"cosmic-ray made no mutants: {error}")
        # Forking is safe only without BLAS threads.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        env |= {"PYTHONPATH": str(tree / "export"), "ORT_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "audit.judge", mutants, *arguments.only]
        return subprocess.run(command, cwd=tree, env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
