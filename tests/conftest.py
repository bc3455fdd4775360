import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

# By default both libraries contact their makers: onnxruntime sends usage events, and
# huggingface_hub fetches a list whenever it builds a request.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=250, derandomize=False
)
settings.register_profile(  # a software GPU is slow, and shrinking on it would take hours
    "software",
    settings.get_profile("quick"),
    max_examples=5,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared" in item.fixturenames:
            item.add_marker("data")
        if "on_ray" in item.fixturenames:
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def shared():
    """Real data and the authors' cases, from outside the repository. `make test-data` names it."""
    folder = Path(os.environ["XLNET_SHARED"])
    assert (folder / "authors").is_dir(), f"{folder} does not hold the data"
    return folder
