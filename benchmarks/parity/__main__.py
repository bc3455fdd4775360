"""Print the parity table. It exits with 1 if a float32 bundle differs, ties apart.

python -m benchmarks.parity --data DATA --peer PYTHON --peer-4 PYTHON
python -m benchmarks.parity --model xlnet/xlnet-base-cased --peer PYTHON
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import xlnet_onnx
from xlnet_ref import XLNetError
from xlnet_ref.checkpoint.load import locate
from xlnet_ref.text.tokenizer.loading import find_tokenizer

from . import ours
from .cases import SMALL, TRAINED, cases, lessons
from .data import Data

PRECISIONS = ("fp32", "int8")
HEADER = (
    "| Model (transformers) | Compared | Inputs | Same in fp32 | Same in int8 "
    "| Measure: transformers / fp32 / int8 | Speed: fp32 / int8 |\n|---|---|--:|--:|--:|---|--:|"
)


class Peer:
    """peer.py, in a process that starts when it is first needed."""

    def __init__(self, python, threads, stack):
        self._command = [python, "-W", "ignore", "-m", "benchmarks.parity.peer", str(threads)]
        self._stack, self._process = stack, None

    def __call__(self, job, **keywords):
        if not self._process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = self._stack.enter_context(
                subprocess.Popen(self._command, text=True, **pipes)
            )
        print(json.dumps([job, keywords]), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            sys.exit(
                f"The peer {self._command[0]} failed, as shown above. It needs torch and "
                "transformers, and for answers transformers 4.57 (--peer-4)."
            )
        return json.loads(reply)


def sharing_work(engine):
    """As in the peer, the aggregations share the model's work, and only the first is timed."""
    predict, seen = engine._backend.predict, {}

    def once(segment, mems):
        if (key := (segment.token_BT.shape, segment.token_BT.tobytes())) not in seen:
            seen[key] = predict(segment, mems)
        return seen[key]

    engine._backend.predict = once


def needs_4(source, task):
    """Only 4 has a pipeline for answers. And text is split as by the one that saved an XLNet."""
    tokenizer = find_tokenizer(locate(source, None))
    saved_by_4 = tokenizer.is_sentencepiece and tokenizer.metadata.generation != 5
    return task == "answer" or (saved_by_4 and task != "sentences")


def needs_like(source, task):
    """Unless all is decided by how the model is fed, which transformers' folders say."""
    tokenizer = find_tokenizer(locate(source, None))
    follows_authors = tokenizer.is_sentencepiece and not tokenizer.manner.as_transformers
    return follows_authors or task not in ours.NEED_NO_LIKE


def compare(title, source, data, peers, args, *, thorough):
    """Print this model's rows, and return how many float32 answers differ."""
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def exported(precision, like):
            path = Path(folder, f"{precision}-{like}")
            # The table shows what int8 does even to a model for which export refuses it.
            tolerance = 1 if precision == "int8" else None
            xlnet_onnx.export(source, path, precision, like=like, tolerance=tolerance)
            engine = xlnet_onnx.load(path, threads=args.threads)
            if engine.config.kind.tags_tokens:
                sharing_work(engine)
            return engine

        differing, previous = 0, None
        for case in cases(exported("fp32", None), data, thorough=thorough):
            like = "transformers" if needs_like(source, case.task) else None
            engines = {precision: exported(precision, like) for precision in PRECISIONS}
            inputs, gold = zip(*case.examples[: args.limit], strict=True)
            if not like:  # WikiText's literal <unk> is text to us, and a token to transformers
                inputs = tuple(
                    x.replace("<unk>", "unk") if isinstance(x, str) else x for x in inputs
                )
            job = {"task": case.task, "inputs": list(inputs), "options": case.options}
            peer = peers[needs_4(source, case.task)]
            theirs = peer("ask", source=source, **job)
            results, speeds, counts = [theirs["results"]], [], []
            for precision, engine in engines.items():
                start = time.perf_counter()
                results.append(ours.ask(engine, **job))
                speeds.append(f"{theirs['seconds'] / (time.perf_counter() - start):.1f}")
                counts.append(judge(inputs, results[-1], results[0], exact=precision == "fp32"))
            differing += counts[0]["different"]
            is_shared = case.task == "tag" and inputs == previous
            previous = inputs
            cells = [
                title and f"{title} ({peer('version')})",
                f"{case.name} (`like`)" if like else case.name,
                f"{len(inputs):,}",
                *map(agreement, counts),
                measures(case.measure, results, gold) if case.measure and data.folder else "",
                "" if is_shared else " / ".join(speeds),
            ]
            print("|", " | ".join(cells), "|", flush=True)
            title = ""
    return differing


def judge(inputs, found, expected, *, exact):
    counts = Counter()
    for given, a, b in zip(inputs, found, expected, strict=True):
        counts[verdict := ours.verdict(a, b, exact=exact)] += 1
        if exact and verdict == "different" and counts[verdict] <= 3:
            print(f"{given!r:.300}\n  ours   {a!s:.300}\n  theirs {b!s:.300}", file=sys.stderr)
    return counts


def agreement(counts):
    share = 100 * (counts["same"] + counts["tie"]) / counts.total()
    text = f"{min(share, 99.9):.1f}%" if counts["different"] else "100%"
    return text + (f" ({counts['tie']} tied)" if counts["tie"] else "")


def measures(measure, results, gold):
    found = [measure(each, list(gold)) for each in results]
    return "; ".join(
        f"{name} " + " / ".join(f"{100 * each[name]:.1f}" for each in found) for name in found[0]
    )


def small_model(name, data, peers, store):
    """The one that answers is trained by transformers 4, which cannot read 5's tokenizer files."""
    peer = peers[name == "span"]
    folder = store / f"{name}-{peer('version')}"
    if not folder.exists():
        print(f"Training {folder}, once.", file=sys.stderr)
        vocabulary = str(data.folder / "xlnet-base-cased")
        peer("train", **lessons(name, data), vocabulary=vocabulary, out=str(folder))
    return str(folder)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parity", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="the folder that docs/results.md describes")
    add("--model", help="compare this hub id or folder, in place of the table's models")
    add("--only", metavar="TEXT", default="", help="the table's models with this in their name")
    add("--peer", default=sys.executable, metavar="PYTHON", help="one that has transformers")
    add("--peer-4", metavar="PYTHON", help="one that has transformers 4.57 (default: --peer)")
    add("--limit", type=int, metavar="N", help="only the first N inputs of each row")
    add("--threads", type=int, default=2, help="for both sides (default 2)")
    add("--cache", type=Path, default=Path("build/parity"), help="for the small models")
    trained = Path("build/translation/mini")
    add("--translator", type=Path, default=trained, help="from make translation, if it has run")
    args = parser.parse_args()
    if not (args.data or args.model):
        parser.error("give --data for the table, or --model")
    data, differing = Data(args.data), 0
    with ExitStack() as stack:
        peers = [Peer(each or args.peer, args.threads, stack) for each in (None, args.peer_4)]
        print(HEADER, flush=True)
        if args.model:
            return min(compare(args.model, args.model, data, peers, args, thorough=True), 1)
        for source in (name for name in TRAINED if args.only in name):
            differing += compare(source, source, data, peers, args, thorough=False)
        if args.only in (title := "XLNet mini, trained on Multi30K") and args.translator.exists():
            differing += compare(title, str(args.translator), data, peers, args, thorough=False)
        for name in SMALL:
            if args.only in (title := f"small XLNet, {name}"):
                source = small_model(name, data, peers, args.cache)
                differing += compare(title, source, data, peers, args, thorough=True)
    return min(differing, 1)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except XLNetError as error:
        sys.exit(str(error))
