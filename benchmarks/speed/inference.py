"""Classification and generation at the xlnet-base shape."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import transformers

import xlnet_ref
from xlnet_ref.text.readers import read_texts

from . import peers
from .models import CONFIGS, Workspace, random_text
from .timing import Row, Timing, agree, interleave

SHAPES = [(1, 32), (1, 128), (8, 128), (1, 512)]
FLOAT32, INT8 = 1e-4, 0.15  # how far logits may be from transformers'
PROMPT_TOKENS, NEW_TOKENS = 170, 17
SIDE = 2048


def matrix_products() -> dict[str, Callable[[], object]]:
    """They take turns with the contenders, as a host's speed drifts. The best gives the peak."""
    matrices = np.ones((SIDE, SIDE), np.float32), torch.ones(SIDE, SIDE)
    return {type(m).__name__: partial(m.__matmul__, m) for m in matrices}


def operations(batch: int, length: int) -> int:
    """In the matrix products that our classifier graph really runs."""
    c = CONFIGS["base"]
    keys_and_values = 2 * c.d_model**2
    per_row = 2 * c.d_model**2 + 2 * c.d_model * c.d_inner + 4 * length * c.d_model
    rows = (c.n_layer - 1) * length + 1
    return 2 * batch * (c.n_layer * length * keys_and_values + rows * per_row)


def classification(workspace: Workspace, rounds: int) -> Iterator[Row]:
    products = matrix_products()
    plain, quantized = peers.torch_export(workspace), peers.torch_export(workspace, quantized=True)
    fp32, int8 = workspace.engine("base"), workspace.engine("base", "int8")
    runners = {
        "float32": lambda arrays: fp32(**arrays).logits,
        "transformers": peers.on_torch(workspace.checkpoint("base")),
        "torch export": peers.on_onnxruntime(plain),
        "OpenVINO": peers.on_openvino(plain),
        "int8": lambda arrays: int8(**arrays).logits,
        "quantized torch export": peers.on_onnxruntime(quantized),
    }
    pairs = [("float32", peer) for peer in ("transformers", "torch export", "OpenVINO")]
    for batch, length in SHAPES:
        works = {name: partial(run, random_text(batch, length)) for name, run in runners.items()}
        logits = {name: work() for name, work in works.items()}
        samples = interleave(works | products, rounds)
        times = {name: Timing.of(seconds) for name, seconds in samples.items()}
        peak = 2 * SIDE**3 / min(min(samples[name]) for name in products)
        print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s", file=sys.stderr)
        for ours, peer in [*pairs, ("int8", "quantized torch export")]:
            work = f"classify {batch}x{length}, {ours}"
            exact = ours == "float32"
            reference = logits[peer if exact else "transformers"]
            difference = agree(work, logits[ours], reference, FLOAT32 if exact else INT8)
            share = operations(batch, length) / times[ours].median / peak if exact else None
            yield Row(work, peer, times[ours], times[peer], difference, share)


def sentence_file(workspace: Workspace, rounds: int) -> Iterator[Row]:
    texts = list(read_texts(workspace.sentences))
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
    times = interleave({"ours": ours, "theirs": theirs}, max(2, rounds // 4))
    work = f"{len(texts)} sentences, text to labels"
    # transformers 5 has lost the digit-and-comma rule, so it may split a few texts differently.
    alike = [engine.tokenizer.encode(text) == tokenizer.encode(text) for text in texts]
    difference = agree(work, np.array(found["ours"])[alike], found["theirs"][alike], FLOAT32)
    yield Row(work, "transformers", *map(Timing.of, times.values()), difference)


def generation(workspace: Workspace, rounds: int) -> Iterator[Row]:
    """A token's time is that of NEW_TOKENS less that of the first, which reads the prompt."""
    model = transformers.XLNetLMHeadModel.from_pretrained(workspace.checkpoint("base-lm")).eval()
    engines = {"float32": workspace.engine("base-lm"), "int8": workspace.engine("base-lm", "int8")}
    prompt = " ".join(["the", "story", "of", "a", "city"] * (PROMPT_TOKENS // 5))
    prompt_ids = torch.tensor([engines["int8"].tokenizer.encode(prompt)[:-2]])

    def theirs(count: int) -> list[int]:
        ids = model.generate(prompt_ids, max_new_tokens=count, do_sample=False, use_mems=True)
        return ids[0, PROMPT_TOKENS:].tolist()

    def ours(precision: str, count: int) -> list[int]:
        return engines[precision].generate(prompt, max_new_tokens=count, temperature=0).token_ids

    runners = {"transformers": theirs} | {name: partial(ours, name) for name in engines}
    tokens = {name: run(NEW_TOKENS) for name, run in runners.items()}
    agree("generation", [len(ids) for ids in tokens.values()], NEW_TOKENS, 0)
    agree("generation", tokens["float32"], tokens["transformers"], 0)
    works = {
        f"{name}{n}": partial(run, n) for name, run in runners.items() for n in (1, NEW_TOKENS)
    }
    times = interleave(works, max(3, rounds // 2))
    per_token = {
        name: Timing.of(
            np.subtract(times[f"{name}{NEW_TOKENS}"], times[f"{name}1"]) / (NEW_TOKENS - 1)
        )
        for name in runners
    }
    for name in engines:
        changed = float(np.mean(np.not_equal(tokens[name], tokens["transformers"])))
        work = f"generate, per token, {name}"
        yield Row(work, "transformers", per_token[name], per_token["transformers"], changed)


def numpy_forward(workspace: Workspace, rounds: int) -> Iterator[Row]:
    arrays, checkpoint = random_text(8, 128), workspace.checkpoint("base")
    model, peer = xlnet_ref.load(checkpoint), peers.on_torch(checkpoint)
    works = {"ours": lambda: model(**arrays).logits, "theirs": partial(peer, arrays)}
    work = "NumPy forward 8x128"
    difference = agree(work, *(run() for run in works.values()), FLOAT32)
    yield Row(work, "transformers", *map(Timing.of, interleave(works, rounds).values()), difference)
