"""Hub ids, through the real library, against a hub on loopback."""

import errno
import json
import os
import socket

import pytest

from tests.checkpoint.files import FIXTURES
from tests.checkpoint.mock_hub import REPOSITORY, running_hub
from xlnet_ref.checkpoint.hub import download, download_bundle
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.errors import XLNetError, XLNetWarning

library = pytest.importorskip("huggingface_hub")
pytest.importorskip("huggingface_hub.hf_api")  # the package imports its parts lazily
file_download = pytest.importorskip("huggingface_hub.file_download")
errors = pytest.importorskip("huggingface_hub.errors")
SETTINGS, LAST_SHARD = "tokenizer_config.json", "model-00002-of-00002.safetensors"
DOWN = (418, "")  # a status that the library does not retry


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    def loopback_only(host, *more, resolve=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            pytest.fail(f"the library looked for {host}")
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    with running_hub() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(library.constants, "ENDPOINT", hub.url)
        for module in (library.constants, file_download):  # before 1.0, each has a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(library.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(library.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(library.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(library.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(library.hf_api.api, "endpoint", hub.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        hub.offer(FIXTURES / "sharded")
        hub.offer(FIXTURES / "tokenizer_json")
        yield hub


def test_only_one_format_is_downloaded(hub):
    needed = set(hub.files)
    unwanted = ["pytorch_model.bin", "tf_model.h5", "training_args.bin", "old/model.safetensors"]
    hub.files |= dict.fromkeys(unwanted, b"0")
    assert load_checkpoint(REPOSITORY).config.head == "beam"
    assert set(hub.sent) == needed


def test_the_files_of_bert_and_sentence_transformers(hub):
    names = ["vocab.txt", "special_tokens_map.json", "modules.json", "sentence_bert_config.json"]
    names += ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
    hub.files |= {name: name.encode() for name in [*names, "2_Dense/pytorch_model.bin"]}
    folder = download(REPOSITORY, None)
    assert all((folder / name).exists() for name in names)
    assert "2_Dense/pytorch_model.bin" not in hub.sent


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files["config.json"] = b'{"model_type": "gpt2"}'
    with pytest.raises(XLNetError, match="someone/tiny is for 'gpt2'"):
        load_checkpoint(REPOSITORY)
    assert not hub.sent


@pytest.mark.parametrize("revision", [None, "a" * 40])
def test_the_cache_serves_when_the_hub_does_not(hub, revision):
    load_checkpoint(REPOSITORY)
    hub.refusals[""] = DOWN
    with pytest.warns(XLNetWarning, match="cached copy.*418"):
        assert load_checkpoint(REPOSITORY, revision=revision).config.head == "beam"


def test_a_failed_update_leaves_the_older_copy(hub):
    older = download(REPOSITORY, None)
    hub.commit, hub.refusals[LAST_SHARD] = "b" * 40, (403, "")
    with pytest.warns(XLNetWarning, match="cached copy.*forbidden"):
        assert download(REPOSITORY, None) == older


@pytest.mark.parametrize("name", [SETTINGS, LAST_SHARD])
@pytest.mark.parametrize(
    ("refusal", "message"), [((401, "GatedRepo"), "is gated"), ((403, ""), "forbidden")]
)
def test_a_refused_file_names_the_cause_and_nothing_loads(hub, name, refusal, message):
    hub.refusals[name] = refusal
    with pytest.raises(XLNetError, match=message):
        load_checkpoint(REPOSITORY)
    hub.refusals[""] = DOWN
    with pytest.raises(XLNetError, match="could not be fetched"):
        load_checkpoint(REPOSITORY)
    hub.refusals.clear()
    assert load_checkpoint(REPOSITORY).tokenizer.ids("A") == load_checkpoint(
        REPOSITORY
    ).tokenizer.ids("a")


@pytest.mark.skipif(
    not hasattr(errors, "IncompleteSnapshotError"), reason="the library keeps no listing"
)
def test_a_copy_that_another_program_left_without_the_settings(hub):
    library.snapshot_download(REPOSITORY, ignore_patterns=SETTINGS)
    hub.refusals[""] = DOWN
    with pytest.raises(XLNetError, match="No whole copy"):
        load_checkpoint(REPOSITORY)


def test_a_full_disk(monkeypatch):
    def write(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(file_download, "http_get", write)
    with pytest.raises(XLNetError, match=r"disk .* is full.*HF_HUB_CACHE"):
        load_checkpoint(REPOSITORY)


def test_keras_weights_alone(hub):
    hub.files = {"config.json": hub.files["config.json"], "tf_model.h5": b"0"}
    with pytest.raises(XLNetError, match=r"only as tf_model\.h5.*from_tf"):
        load_checkpoint(REPOSITORY)


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [("someone/else", None, "no such model"), (REPOSITORY, "v2", "no such revision")],
)
def test_unknown_names(name, revision, message):
    with pytest.raises(XLNetError, match=message):
        load_checkpoint(name, revision=revision)


def test_a_bundle(hub):
    with pytest.raises(XLNetError, match=r"not a bundle.*xlnet-onnx export"):
        download_bundle(REPOSITORY, None)
    assert not hub.sent
    hub.offer(FIXTURES.parents[1] / "released/version1/bundle")
    folder = download_bundle(REPOSITORY, None)
    assert set(hub.sent) == {"manifest.json", *json.loads(hub.files["manifest.json"])["files"]}
    hub.refusals[""] = DOWN
    with pytest.warns(XLNetWarning, match="cached copy"):
        assert download_bundle(REPOSITORY, None) == folder


@pytest.mark.parametrize("source", ["./typo", "a/b/c", FIXTURES / "typo"])
def test_a_path_is_never_taken_for_a_hub_id(source):
    with pytest.raises(XLNetError, match=r"no folder .*Give a model's folder"):
        load_checkpoint(source)
