"""A two-CPU Ray cluster that contacts nothing beyond loopback. Import the `on_ray` fixture.

Left to itself, Ray 2.61 does each of these, so check its source again when the version changes.

| What Ray does                                              | What stops it here                 |
|------------------------------------------------------------|------------------------------------|
| asks three cloud metadata addresses, usage reports or not  | ~/ray_bootstrap_config.yaml exists |
| reports usage; `ray start` even reports that this is off   | reports off, and only `ray.init`   |
| finds its own address by way of 8.8.8.8, even if given one | the switch for a one-node cluster  |
| asks Google's metadata host about any TPU that it finds    | no accelerators                    |
| a Ray Serve replica listens on every interface             | the network namespace, alone       |
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
START = """
import ray
ray.init(address="local", num_cpus=2, num_gpus=%d, resources={"TPU": 0},
         include_dashboard=False, object_store_memory=200_000_000, log_to_driver=False)
assert ray.util.get_node_ip_address() == "127.0.0.1"
"""


def _environment(home):
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("RAY_", "TPU_", "OTEL_"))
        and not name.upper().endswith("_PROXY")
    }
    return inherited | {
        "HOME": home,
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",  # eight processes are slow to start on two cores
    }


def _run(code, *args, timeout=240, gpus=0):
    # Not pytest's tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        process = subprocess.Popen(
            [*ONLY_LOOPBACK, sys.executable, "-c", START % gpus + code, *map(str, args)],
            cwd=ROOT,
            env=_environment(home),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, err[-4000:]
    return out


@pytest.fixture
def on_ray():
    """`on_ray(code, *argv)` runs Python code on a new cluster, and gives what it printed.

    The code's servers can be reached only from the code itself.
    """
    if not shutil.which("unshare") or subprocess.run([*ONLY_LOOPBACK, "true"]).returncode:
        pytest.skip("Ray is started only in a network namespace, which needs unshare and ip")
    return _run
