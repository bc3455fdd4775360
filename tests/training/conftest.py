import pytest

from xlnet_ref.training import train


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    """Drawing takes longer than these runs do. One test asks for the real thing."""
    monkeypatch.setattr(train, "plot_loss", lambda *_: None)
