import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Ray counts CPUs as tickets. Two workers and the reader need three, whatever the machine has.
ON_A_LOCAL_CLUSTER = """
import ray, runpy
ray.init(address="local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1",
         object_store_memory=200_000_000, log_to_driver=False)
runpy.run_path("examples/ray_classify.py", run_name="__main__")
"""


def test_ray_workers_give_the_same_rows(exported, tmp_path):
    pytest.importorskip("ray")
    pair, path = exported(), tmp_path / "texts.txt"
    texts = [f"line {n} " * (n % 7) for n in range(1, 1200)]
    path.write_text("".join(f"{text}\n" for text in texts))
    command = [sys.executable, "-c", ON_A_LOCAL_CLUSTER, pair.bundle, path, "2"]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    expected = pair.engine.classify(texts)
    assert [row["text"] for row in rows] == texts
    assert [row["label"] for row in rows] == [result.label for result in expected]
    assert [row["score"] for row in rows] == pytest.approx([r.score for r in expected], abs=1e-5)
