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


@pytest.fixture(scope="session")
def shared():
    """Real data and the authors' cases, which are kept outside the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "authors").is_dir():
        pytest.skip("no shared folder beside the checkout")
    return folder
