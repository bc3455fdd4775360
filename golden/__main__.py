"""Regenerate every golden case and the manifest, each source in an environment of its own."""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).parent
COMMON = ["numpy==2.4.6", "safetensors==0.8.0"]
# Arguments of each `pip install`. The authors' package asks for TensorFlow 1, hence --no-deps.
INSTALLS = {
    "transformers": [[*COMMON, "torch==2.13.0", "transformers==5.27.1"]],
    "authors": [[*COMMON, "tensorflow-cpu==2.22.0"], ["--no-deps", "xlnet-tensorflow==1.1.2"]],
}


def set_up(source: str) -> Path:
    folder = HERE.parent / f".venv-golden-{source}"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    for arguments in INSTALLS[source]:
        subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
    return python


def regenerate(pythons: dict[str, Path], cases: Path) -> dict[str, object]:
    sources = {}
    for source, python in pythons.items():
        command = [str(python.absolute()), "-m", f"golden.from_{source}", str(cases / source)]
        subprocess.run(command, cwd=HERE.parent, check=True)
        origin = cases / source / "origin.json"
        sources[source] = json.loads(origin.read_text())
        origin.unlink()

    def hashes(pattern: str) -> dict[str, str]:
        return {
            file.relative_to(cases).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in sorted(cases.glob(pattern))
        }

    return {
        "format_version": 1,
        "sources": sources,
        "sha256": hashes("*/*/*"),
        "masks_sha256": hashes("*/*.npz"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m golden", description=__doc__)
    for source in INSTALLS:
        parser.add_argument(
            f"--{source}-python",
            type=Path,
            metavar="PATH",
            help=f"an interpreter that has the {source} packages (default: install them)",
        )
    given = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        try:
            pythons = {source: given[f"{source}_python"] or set_up(source) for source in INSTALLS}
            manifest = regenerate(pythons, Path(scratch))
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"The golden cases were left as they were: {error}")
        shutil.rmtree(HERE / "cases", ignore_errors=True)
        shutil.copytree(scratch, HERE / "cases", copy_function=shutil.copyfile)
    (HERE / "cases").chmod(HERE.stat().st_mode)
    (HERE / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main()
