"""Classification at the xlnet-base shape."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import transformers

import xlnet_ref
from xlnet_onnx.running.encoder import BLOCK_ROWS
from xlnet_onnx.running.standalone import MODEL, TOKENIZER, GraphFile
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.text.readers import read_texts

from . import peers
from .models import TWO_THREADS, Workspace, random_text
from .timing import Row, Timing, agree, interleave

SHAPES = [(1, 32), (1, 128), (8, 128), (1, 512)]
FLOAT32, INT8 = 1e-4, 0.15  # how far logits may be from transformers'
ALLOWED = {"float32": FLOAT32, "int8": INT8}  # a peer's error is only shown
LONG = 2048
EVERY = 6  # of the sentences, one in so many is read
SIDE = 2048


def matrix_products() -> dict[str, Callable[[], object]]:
    """They take turns with the contenders, as a host's speed drifts. The best gives the peak."""
    matrices = np.ones((SIDE, SIDE), np.float32), torch.ones(SIDE, SIDE)
    return {type(m).__name__: partial(m.__matmul__, m) for m in matrices}


def operations(c: ModelConfig, batch: int, length: int) -> float:
    """In the matrix products that our classifier graph really runs."""
    keys_and_values = 2 * c.d_model**2
    offsets = length + length / math.ceil(length / BLOCK_ROWS)
    per_row = c.d_model * (2 * c.d_model + 2 * c.d_inner + 2 * length + offsets)
    rows = (c.n_layer - 1) * length + 1
    return 2 * batch * (c.n_layer * length * keys_and_values + rows * per_row)


def classification(workspace: Workspace, rounds: int) -> Iterator[Row]:
    products, checkpoint = matrix_products(), workspace.checkpoint("base")
    plain, quantized = peers.torch_export(workspace), peers.torch_export(workspace, quantized=True)
    fp32, int8 = workspace.engine("base"), workspace.engine("base", "int8")
    ours = {"float32": lambda x: fp32(**x).logits, "int8": lambda x: int8(**x).logits}
    nncf_model = partial(peers.quantized_by_nncf, workspace)
    usual = {"OpenVINO": peers.on_openvino(plain)}
    rivals = {
        "float32": usual
        | {
            "transformers": peers.on_torch(checkpoint),
            "torch.compile": peers.on_torch(checkpoint, compiled=True),
            "torch export": peers.on_onnxruntime(plain),
            "OpenVINO in float32": peers.on_openvino(plain, float32=True),
        },
        "int8": usual
        | {
            "quantized torch export": peers.on_onnxruntime(quantized),
            "OpenVINO with int8 weights": peers.on_openvino(nncf_model(weights_only=True)),
            "quantized OpenVINO": peers.on_openvino(nncf_model(weights_only=False)),
        },
    }
    runners = ours | rivals["float32"] | rivals["int8"]
    for batch, length in SHAPES:
        works = {name: partial(run, random_text(batch, length)) for name, run in runners.items()}
        logits = {name: work() for name, work in works.items()}
        errors = {
            name: agree(name, found, logits["transformers"], ALLOWED.get(name, math.inf))
            for name, found in logits.items()
        }
        samples = interleave(works | products, rounds if batch == 1 else max(1, rounds * 2 // 3))
        times = {name: Timing.of(seconds) for name, seconds in samples.items()}
        peak = 2 * SIDE**3 / min(min(samples[name]) for name in products)
        rate = operations(workspace.config("base"), batch, length) / times["float32"].median
        for own, named in rivals.items():
            work = f"classify {batch}x{length}, {own}"
            limit = f"{rate / peak:.0%} of {peak / 1e9:.0f} GFLOP/s" if own == "float32" else ""
            for peer in named:
                yield Row(work, peer, times[own], times[peer], errors[own], limit, errors[peer])


def standalone(workspace: Workspace, rounds: int) -> Iterator[Row]:
    """As a team with only onnxruntime would run either."""
    runners = {"transformers": peers.on_torch(workspace.checkpoint("base"))}
    for name, code in {"float32": "fp32", "int8": "int8"}.items():
        runners[name] = peers.on_onnxruntime(workspace.standalone(code) / MODEL)
        theirs = peers.torch_export(workspace, quantized=code == "int8")
        runners[f"torch export, {name}"] = peers.on_onnxruntime(theirs)
    for batch, length in SHAPES:
        works = {name: partial(run, random_text(batch, length)) for name, run in runners.items()}
        expected = works.pop("transformers")()
        errors = {k: agree(k, x(), expected, ALLOWED.get(k, math.inf)) for k, x in works.items()}
        times = {name: Timing.of(seconds) for name, seconds in interleave(works, rounds).items()}
        for own in ALLOWED:
            work, peer = f"standalone {batch}x{length}, {own}", f"torch export, {own}"
            yield Row(work, peer, times[own], times[peer], errors[own], "", errors[peer])


def tokenizer_graph(workspace: Workspace, rounds: int) -> Iterator[Row]:
    folder, texts = workspace.standalone("fp32"), list(read_texts(workspace.sentences))
    graph, model = GraphFile(folder / TOKENIZER, TWO_THREADS), peers.on_onnxruntime(folder / MODEL)
    for count in (1, 5, 20):
        text = " ".join(texts[1 : 1 + count])
        row = graph.encode(text, None)
        model(row)
        works = {"ids": partial(graph.encode, text, None), "pass": partial(model, row)}
        times = map(Timing.of, interleave(works, rounds).values())
        yield Row(f"{TOKENIZER}, {row['input_ids'].size} tokens", "their float32 pass", *times, 0)


def beside_transformers(
    work: str, ours: Callable, workspace: Workspace, arrays: dict, rounds: int
) -> Row:
    peer = peers.on_torch(workspace.checkpoint("base"))
    works = {"ours": lambda: ours(**arrays).logits, "theirs": partial(peer, arrays)}
    difference = agree(work, *(run() for run in works.values()), FLOAT32)
    times = interleave(works, max(1, rounds // 2))
    return Row(work, "transformers", *map(Timing.of, times.values()), difference)


def long_text(workspace: Workspace, rounds: int) -> Iterator[Row]:
    work, engine = f"classify 1x{LONG}, float32", workspace.engine("base")
    yield beside_transformers(work, engine, workspace, random_text(1, LONG), rounds)


def numpy_forward(workspace: Workspace, rounds: int) -> Iterator[Row]:
    work, model = "NumPy forward 8x128", xlnet_ref.load(workspace.checkpoint("base"))
    yield beside_transformers(work, model, workspace, random_text(8, 128), rounds)


def sentence_file(workspace: Workspace, rounds: int) -> Iterator[Row]:
    texts = list(read_texts(workspace.sentences))[::EVERY]
    engine, model = workspace.engine("base"), peers.Logits(workspace.checkpoint("base"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(workspace.checkpoint("base"))
    found = {}

    def ours(count: int | None = None) -> None:
        found["ours"] = [list(c.scores.values()) for c in engine.classify(texts[:count])]

    @torch.inference_mode()
    def theirs(count: int = len(texts)) -> None:
        options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": True}
        batches = (tokenizer(texts[i : i + 32], **options) for i in range(0, count, 32))
        found["theirs"] = torch.cat([model(**batch).softmax(-1) for batch in batches]).numpy()

    ours(32), theirs(32)
    times = interleave({"ours": ours, "theirs": theirs}, max(1, rounds // 2))
    work = f"{len(texts)} sentences, text to labels"
    # transformers 5 has lost the digit-and-comma rule, so it may split a few texts differently.
    alike = [engine.tokenizer.encode(text) == tokenizer.encode(text) for text in texts]
    difference = agree(work, np.array(found["ours"])[alike], found["theirs"][alike], FLOAT32)
    yield Row(work, "transformers", *map(Timing.of, times.values()), difference)
