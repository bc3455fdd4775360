"""Hub ids, against a real cache folder. The library's network calls are replaced."""

import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.checkpoint.files import FIXTURES
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.errors import XLNetError, XLNetWarning

hub = pytest.importorskip("huggingface_hub")
COMMIT = "a" * 40


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    network = mock.Mock()
    network.model_info.side_effect = ConnectionError("no route")
    monkeypatch.setattr(hub.HfApi, "model_info", network.model_info)
    monkeypatch.setattr(hub, "hf_hub_download", network.hf_hub_download)
    monkeypatch.setattr(hub, "snapshot_download", network.snapshot_download)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    return network


@pytest.fixture
def snapshot(tmp_path):
    repository = tmp_path / "models--someone--tiny"
    shutil.copytree(FIXTURES / "sharded", repository / "blobs")
    (folder := repository / "snapshots" / COMMIT).mkdir(parents=True)
    for blob in (repository / "blobs").iterdir():
        (folder / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    return folder


def test_only_one_format_is_downloaded(network, snapshot):
    files = {path.name for path in snapshot.iterdir()}
    unwanted = {"pytorch_model.bin", "tf_model.h5", "training_args.bin", "old/model.safetensors"}
    siblings = [SimpleNamespace(rfilename=name) for name in files | unwanted]
    network.model_info.side_effect = [SimpleNamespace(siblings=siblings)]
    network.hf_hub_download.return_value = str(snapshot / "config.json")
    network.snapshot_download.return_value = str(snapshot)
    assert load_checkpoint("someone/tiny", revision="v2").config.head == "beam"
    asked = network.snapshot_download.call_args.kwargs
    assert asked["revision"] == "v2"
    assert files | {"spiece.model"} <= set(asked["allow_patterns"])
    assert unwanted.isdisjoint(asked["allow_patterns"])


def test_another_architecture_is_refused_before_its_weights_are_fetched(network, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    siblings = [SimpleNamespace(rfilename=name) for name in ("config.json", "model.safetensors")]
    network.model_info.side_effect = [SimpleNamespace(siblings=siblings)]
    network.hf_hub_download.return_value = str(tmp_path / "config.json")
    with pytest.raises(XLNetError, match="someone/bert is for 'bert'"):
        load_checkpoint("someone/bert")
    network.snapshot_download.assert_not_called()


@pytest.mark.parametrize("revision", [None, COMMIT])
def test_the_cache_serves_without_a_network(snapshot, revision):
    with pytest.warns(XLNetWarning, match="cached copy"):
        assert load_checkpoint("someone/tiny", revision=revision).config.head == "beam"


def test_no_network_and_nothing_cached(network, snapshot):
    with pytest.raises(XLNetError, match=r"no folder someone/tiny.*no route.*network"):
        load_checkpoint("someone/tiny", revision="other")
    assert network.model_info.call_count == 1


@pytest.mark.parametrize(
    ("error", "message"),
    [("RepositoryNotFoundError", "no such model"), ("RevisionNotFoundError", "no such revision")],
)
def test_unknown_names(network, error, message):
    network.model_info.side_effect = getattr(hub.errors, error)("404", response=mock.MagicMock())
    with pytest.raises(XLNetError, match=message):
        load_checkpoint("someone/else")


@pytest.mark.parametrize("source", ["./typo", "a/b/c", FIXTURES / "typo"])
def test_a_path_is_never_sent_to_the_hub(network, source):
    with pytest.raises(XLNetError, match="no folder"):
        load_checkpoint(source)
    assert not network.mock_calls
