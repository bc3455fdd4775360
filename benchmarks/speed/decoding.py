"""Generation and filling at the xlnet-base shape."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import transformers

import xlnet_onnx

from .models import Workspace
from .timing import Row, Timing, agree, interleave

PRECISIONS = {"float32": "fp32", "int8": "int8"}
PROMPT, LONG_PROMPT, MANY = 170, 1000, 16
OUR_TOKENS, THEIR_TOKENS = 41, 7  # enough of ours to include a move of the cache
Decoded = tuple[float, np.ndarray]  # the seconds for a step after the first, and the first tokens


def prompts(count: int, length: int) -> np.ndarray:
    return np.random.default_rng(length).integers(9, 32000, (count, length))


def ours(engine: xlnet_onnx.Engine, token_BT: np.ndarray) -> Decoded:
    stamps = []

    def stamp(row: int, _: str) -> None:
        if row == 0:
            stamps.append(time.perf_counter())

    options = {"max_new_tokens": OUR_TOKENS, "stop": [], "stream": stamp}
    found = engine.generate_many(token_BT.tolist(), **options)
    agree("the count of streamed tokens", len(stamps), OUR_TOKENS, 0)
    return np.diff(stamps).mean(), np.array([one.token_ids[:THEIR_TOKENS] for one in found])


def theirs(model: transformers.XLNetLMHeadModel, token_BT: np.ndarray) -> Decoded:
    stamps = []

    def stamp(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores[0, 0].item()  # a GPU must have finished
        stamps.append(time.perf_counter())
        return scores

    options = {"max_new_tokens": THEIR_TOKENS, "do_sample": False, "use_mems": True}
    ids = model.generate(
        torch.from_numpy(token_BT).to(model.device), **options, logits_processor=[stamp]
    )
    return np.diff(stamps).mean(), ids[:, token_BT.shape[1] :].cpu().numpy()


def in_turn(
    runs: dict[str, Callable[[], Decoded]], rounds: int
) -> tuple[dict[str, Timing], dict[str, np.ndarray]]:
    """Each contender's time for a step, and its tokens. Reading the prompt is the warm-up."""
    found = [{name: run() for name, run in runs.items()} for _ in range(max(1, rounds // 2))]
    times = {name: Timing.of([one[name][0] for one in found]) for name in runs}
    return times, {name: tokens for name, (_, tokens) in found[0].items()}


def reading_the_weights(workspace: Workspace) -> dict[str, str]:
    """A step reads every layer's weights and the vocabulary's, so none is faster than this."""
    c = workspace.config("base-lm")
    count = c.d_model * (c.n_layer * (4 * c.d_model + 2 * c.d_inner) + c.vocab_size)
    sums = {"float32": torch.ones(count).sum, "int8": torch.ones(count // 4).sum}
    best = {name: min(seconds) for name, seconds in interleave(sums, 3).items()}
    return {name: f"weights read in {seconds * 1e3:.1f} ms" for name, seconds in best.items()}


def generation(workspace: Workspace, rounds: int) -> Iterator[Row]:
    model = transformers.XLNetLMHeadModel.from_pretrained(workspace.checkpoint("base-lm")).eval()
    engines = {name: workspace.engine("base-lm", code) for name, code in PRECISIONS.items()}
    limits = reading_the_weights(workspace)
    for count in (1, MANY):
        token_BT = prompts(count, PROMPT)
        runs = {name: partial(ours, engine, token_BT) for name, engine in engines.items()}
        runs["transformers"] = partial(theirs, model, token_BT)
        times, tokens = in_turn(runs, 2 * rounds if count == 1 else rounds)
        agree("generation", tokens["float32"], tokens["transformers"], 0)
        for name in engines:
            work = f"generate, {count} x {PROMPT}, a step, {name}"
            changed = float(np.mean(tokens[name] != tokens["transformers"]))
            yield Row(
                work, "transformers", times[name], times["transformers"], changed, limits[name]
            )


def long_prompt(workspace: Workspace, rounds: int) -> Iterator[Row]:
    limits = reading_the_weights(workspace)
    for name, code in PRECISIONS.items():
        engine = workspace.engine("base-lm", code)
        runs = {str(n): partial(ours, engine, prompts(1, n)) for n in (LONG_PROMPT, PROMPT)}
        times, _ = in_turn(runs, rounds + 1)
        work = f"a token after {LONG_PROMPT:,}, {name}"
        yield Row(work, f"one after {PROMPT}", *times.values(), 0, limits[name])


def filling(workspace: Workspace, rounds: int) -> Iterator[Row]:
    engine, limit = workspace.engine("base-lm"), reading_the_weights(workspace)["float32"]
    text = " ".join(["the", "story", "of", "a", "<mask>"] * 20)
    whole = text.replace("<mask>", "city")
    works = {"fill": lambda: engine.fill([text], top_k=5), "pass": lambda: engine.embed([whole])}
    for work in works.values():
        work()
    times = map(Timing.of, interleave(works, rounds).values())
    yield Row("20 blanks in 100 tokens, 5 beams", "one plain pass", *times, 0, f"{limit}, 20 times")


def beams(workspace: Workspace, rounds: int) -> Iterator[Row]:
    engine, (prompt,) = workspace.engine("mini-lm"), prompts(1, 400) % 5000
    write = partial(engine.generate, prompt, max_new_tokens=100, stop=[])
    works = {"beams": partial(write, num_beams=4), "greedy": write}
    for work in works.values():
        work()
    times = map(Timing.of, interleave(works, 3 * rounds).values())
    yield Row("4 beams for 100 tokens after 400, mini", "greedy", *times, 0)
