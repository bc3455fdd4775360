"""The code that is audited, in parts, and the tests that answer for each."""

from dataclasses import dataclass
from pathlib import Path

# Relative, as the audit's processes run inside a copy. The spec's modules go by their bare names.
ROOTS = [Path("xlnet_ref/spec"), Path("xlnet_ref"), Path("export/xlnet_onnx")]
SAMPLE = 150  # mutants of a part that is too slow to audit whole


@dataclass(frozen=True)
class Part:
    modules: str  # patterns, apart by spaces
    tests: str
    is_sampled: bool = True
    crash_counts: bool = False  # for a named mistake: a wrong graph may well stop onnxruntime


PARTS = {
    "losses": Part(
        "losses training/losses",
        "spec call/test_public_call.py training/test_losses.py",
        is_sampled=False,
    ),
    "spec": Part("*", "spec call/test_public_call.py"),
    "graph": Part(
        "graph/* running/encoder running/cache",
        "onnx/graph onnx/running/test_engine_graph.py onnx/checking/test_verify.py "
        "onnx/building/test_standalone.py",
        crash_counts=True,
    ),
    "training-graph": Part(
        "graph/training/* training/feeds",
        "onnx/training/test_gradients.py onnx/training/test_losses.py onnx/training/test_dropout.py"
        " onnx/training/test_trainer.py onnx/graph/test_paper.py onnx/graph/test_cuda_kernels.py",
        crash_counts=True,
    ),
    "decoding": Part(
        "decoding/* tasks/generate* tasks/fill* tasks/score tasks/seq2seq",
        "decoding/test_plain_loops.py tasks/test_generate.py decoding/test_beams.py "
        "decoding/test_tree.py decoding/test_constraints.py decoding/test_batches.py "
        "tasks/test_fill.py decoding/test_any_order.py tasks/test_score.py tasks/test_seq2seq.py "
        "tasks/test_batching.py evaluation/test_evaluate.py cli/test_tasks.py "
        "checkpoint/test_keys.py parity/test_parity.py",
    ),
}


def file_of(module: str) -> Path:
    return next(file for root in ROOTS if (file := root / f"{module}.py").exists())


def modules() -> dict[str, str]:
    """Each module, and the first part that lists it."""
    found: dict[str, str] = {}
    for name, part in PARTS.items():
        for pattern in part.modules.split():
            for root in ROOTS[1:] if "/" in pattern else ROOTS[:1]:
                for file in sorted(root.glob(f"{pattern}.py")):
                    found.setdefault(file.relative_to(root).with_suffix("").as_posix(), name)
    return found


def tests_of(part: str) -> list[str]:
    return [f"tests/{path}" for path in PARTS[part].tests.split()]
