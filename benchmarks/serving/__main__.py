import argparse
import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import xlnet_onnx
import xlnet_ref
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.initial import initial_tensors
from xlnet_ref.text.readers import read_texts
from xlnet_ref.text.tokenizer.loading import load_tokenizer

from .callers import Load, load, started

THREADS, CALLERS, QUEUE = 2, 32, 64
SHAPES = {
    "base": {"d_model": 768, "n_layer": 12, "n_head": 12, "d_head": 64, "d_inner": 3072},
    "small": {"d_model": 128, "n_layer": 4, "n_head": 4, "d_head": 32, "d_inner": 512},
    "tiny": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_head": 16, "d_inner": 64},
}

parser = argparse.ArgumentParser("python -m benchmarks.serving")
parser.add_argument("tokenizer", type=Path, help="a folder with xlnet-base-cased's spiece.model")
parser.add_argument("sentences", type=Path, help="SST-2's dev file")
parser.add_argument("--work", type=Path, default=Path("build/serving"), help="for 1.2 GB of models")
parser.add_argument(
    "--only", choices=["speed", "endurance", "fairness"], help="only speed needs torch"
)
parser.add_argument("--quick", action="store_true", help="a small model and few requests")
args = parser.parse_args()
sentences = list(read_texts(args.sentences))


def checkpoint(shape: str, head: str = "sequence") -> Path:
    """Seeded random weights, on which speed does not depend."""
    if not (path := args.work / f"{shape}-{head}").exists():
        config = ModelConfig(**SHAPES[shape], mem_len=None, head=head)
        tensors = initial_tensors(config, np.random.default_rng(0))
        xlnet_ref.Model(Checkpoint(config, tensors, load_tokenizer(args.tokenizer))).save(path)
    return path


def bundle(shape: str, precision: str = "fp32", head: str = "sequence") -> Path:
    if not (path := args.work / f"{shape}-{head}-{precision}").exists():
        xlnet_onnx.export(checkpoint(shape, head), path, precision, like="transformers")
    return path


def ours(path: Path, *flags: object):
    return started("xlnet_onnx", "serve", path, "--port", 0, "--threads", THREADS, *flags)


def timed(work, *arguments) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def first_scores(found: Load) -> dict[str, float]:
    rows = ((reply.text, np.ravel(json.loads(reply.body))) for reply in found.replies)
    return {text: min(row, key=lambda each: each["label"])["score"] for text, row in rows}


def speed(shape: str, many: int, few: int, rounds: int) -> None:
    """The contenders take turns, so that a change in the machine's speed reaches them all."""
    loads = defaultdict(lambda: Load([], 0))
    bulk, added = defaultdict(list), defaultdict(list)
    engines = {p: xlnet_onnx.load(bundle(shape, p), threads=THREADS) for p in ("fp32", "int8")}
    with ExitStack() as stack:
        servers = {p: stack.enter_context(ours(bundle(shape, p))) for p in engines}
        peer = started("benchmarks.serving.peer", checkpoint(shape), THREADS)
        servers["pipeline"] = stack.enter_context(peer)
        for server in servers.values():
            load(server, sentences[:4], 2)
        for engine in engines.values():
            engine.classify(sentences[:4])
        for _ in range(rounds):
            for name, server in servers.items():
                loads[name, CALLERS] += load(server, sentences[:many], CALLERS)
                for text in sentences[:few]:
                    loads[name, 1] += (alone := load(server, [text], 1))
                    if name in engines:
                        direct = timed(engines[name].classify, [text])
                        added[name].append(alone.replies[0].seconds - direct)
                if name in engines:
                    bulk[name].append(many / timed(engines[name].classify, sentences[:many]))
        long = " ".join(islice(cycle(sentences), 4000))[:271_000]
        beside = load(servers["fp32"], sentences[: few if shape == "base" else 3], 1, long)

    print("| Server | Callers | Requests/s | p50, ms | p99, ms | Ratio to the pipeline |")
    print("|---|--:|--:|--:|--:|--:|")
    for (name, callers), found in sorted(loads.items(), key=lambda item: item[0][::-1]):
        assert found.count(200) == len(found.replies)
        times = f"{found.milliseconds(50):,.0f} | {found.milliseconds(99):,.0f}"
        ratio = found.rate / loads["pipeline", callers].rate
        print(f"| {name} | {callers} | {found.rate:.1f} | {times} | {ratio:.2f} |")
    for name in engines:
        share = loads[name, CALLERS].rate / np.mean(bulk[name])
        print(
            f"{name}: {share:.0%} of the bulk rate of {np.mean(bulk[name]):.1f} texts/s; "
            f"a lone caller waits {1e3 * np.median(added[name]):.1f} ms more than a direct call."
        )
    print(
        f"Beside a text of 271 KB, a lone caller's p50 is {beside.milliseconds(50):.0f} ms "
        f"and its longest wait {beside.milliseconds(100):.0f} ms."
    )
    mine, theirs = (first_scores(loads[name, CALLERS]) for name in ("fp32", "pipeline"))
    gap = max(abs(mine[text] - score) for text, score in theirs.items())
    print(f"The largest difference between fp32's scores and the pipeline's is {gap:.0e}.")


def endurance(requests: int) -> None:
    texts = cycle(sentences)
    with ours(bundle("small"), "--max-requests", QUEUE) as server:
        print("| Requests so far | Requests/s | Resident memory, MB |\n|--:|--:|--:|")
        for part in range(1, 6):
            found = load(server, islice(texts, requests // 5), CALLERS)
            assert found.count(200) == len(found.replies)
            print(f"| {part * requests // 5:,} | {found.rate:.0f} | {server.megabytes():.1f} |")
        print("\n| Phase | Callers | Answered | 429 | p50, ms | p99, ms | Memory, MB |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for phase, callers in [("before", CALLERS), ("overload", 4 * QUEUE), ("after", CALLERS)]:
            found = load(server, islice(texts, requests // 10), callers)
            assert found.count(200) + found.count(429) == len(found.replies)
            print(
                f"| {phase} | {callers} | {found.count(200):,} | {found.count(429):,} "
                f"| {found.milliseconds(50):.0f} | {found.milliseconds(99):.0f} "
                f"| {server.megabytes():.1f} |"
            )


def fairness(shape: str) -> None:
    """A short request alone, and then every so often beside the largest that the limits allow."""
    prompts, long = sentences[:256], " ".join(sentences)[:15_000]
    large = {
        "64 prompts": ("/generate", prompts[:64], {"max_new_tokens": 1024}),
        "256 prompts": ("/generate", prompts, {"max_new_tokens": 1024}),
        "256 texts to score": ("/score", [long[:1700]] * 256, {}),
    }
    for name, (path, inputs, options) in large.items():
        with ThreadPoolExecutor(1) as pool, ours(bundle(shape, head="language")) as server:

            def probe(server=server) -> float:
                time.sleep(0.1)
                return server.post("/generate", "A fine film", max_new_tokens=2)

            idle = np.median([probe() for _ in range(21)][1:])
            other = pool.submit(server.post, path, inputs, **options)
            waits = np.array([probe() for _ in range(40)]) / idle
            assert not other.done(), "the large request did not last"
            shown = " | ".join(f"{x:.1f}" for x in np.percentile(waits, [50, 95, 100]))
            print(f"| {shape} | {name} | {1e3 * idle:.1f} | {shown} |")


def long_window() -> None:
    with ours(bundle("tiny", head="language")) as server:
        before = server.megabytes()
        server.post("/score", " ".join(sentences)[:15_000], window=4096)
        time.sleep(0.5)
        sizes = before, server.megabytes("VmHWM"), server.megabytes()
        print(
            "15 KB in one window: {:.0f} MB before, {:.0f} at the peak, {:.0f} after.".format(
                *sizes
            )
        )


if args.only in (None, "speed"):
    speed(*(("small", 96, 5, 1) if args.quick else ("base", 256, 25, 2)))
if args.only in (None, "endurance"):
    print()
    endurance(2_000 if args.quick else 20_000)
if args.only in (None, "fairness"):
    print("\n| Model | Beside | Alone, ms | Times as long: median | p95 | longest |")
    print("|---|---|--:|--:|--:|--:|")
    for each in ("tiny", "small") if args.quick else ("tiny", "small", "base"):
        fairness(each)
    long_window()
