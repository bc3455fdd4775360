"""Classify a text file with Ray Data: `python ray_classify.py BUNDLE FILE [WORKERS]`.

Prints one JSON object for each line, in the file's order. On a cluster, set RAY_ADDRESS, and put
the bundle at the same path on every node: an engine travels as its path, not its weights.
"""

import json
import sys

import ray

import xlnet_onnx


class Classify:
    def __init__(self, engine: xlnet_onnx.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: dict) -> dict:
        results = self.engine.classify(batch["text"])
        return batch | {"label": [r.label for r in results], "score": [r.score for r in results]}


def classify_file(bundle: str, path: str, workers: int) -> ray.data.Dataset:
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    return ray.data.read_text(path, drop_empty_lines=False).map_batches(
        Classify,
        fn_constructor_args=[xlnet_onnx.load(bundle, threads=1)],
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=256,
    )


if __name__ == "__main__":
    bundle, path, *workers = sys.argv[1:]
    for row in classify_file(bundle, path, int(workers[0]) if workers else 2).iter_rows():
        print(json.dumps(row))
