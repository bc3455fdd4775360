"""From a bundle to the backend that runs it on a device."""

from typing import Any

from xlnet_ref.checkpoint.config import with_labels
from xlnet_ref.checkpoint.sentence import MODULES, read_modules
from xlnet_ref.errors import XLNetError, warn
from xlnet_ref.text.tokenizer.loading import stored_tokenizer

from .backend import EngineBackend, OnnxBackend, Parts, Settings
from .bundle import MANIFEST, WEIGHTS, Bundle, check_files, find_bundle
from .devices import Device, find_device
from .sessions import LoadedSessions, Sessions


def open_bundle(bundle: Bundle, settings: Settings) -> OnnxBackend:
    """Check every file that will be used, and open every graph. `sessions.wait` sees that end."""
    manifest, device = bundle.manifest, _device(bundle, settings)
    check_files(bundle, {MANIFEST, *manifest.files} - {WEIGHTS, *manifest.graphs.values()})
    roles = [_engine_role(bundle, device), "positions", "head", "best", "move"]
    if manifest.format_version == 1:
        roles = ["logits", "hidden", "recurrent", "head"]
    elif device.is_gpu:
        roles.append("zeros")
    sessions = LoadedSessions(bundle, device, roles, packs_weights=settings.pack_weights)
    backend = _backend(sessions, settings)
    if device.is_gpu:
        _require_stored_answers(backend, device)
        if manifest.format_version < 3:
            warn(f"{bundle.folder} is an older bundle: it runs partly on the CPU. Export it again.")
    return backend


def open_unchecked(bundle: Bundle, settings: Settings) -> OnnxBackend:
    """For those who check it themselves. A graph opens when it is first run."""
    sessions = Sessions(bundle, _device(bundle, settings), packs_weights=settings.pack_weights)
    return _backend(sessions, settings)


def reopened(source: str, revision: str | None, fingerprint: str, *settings: Any) -> OnnxBackend:
    bundle = find_bundle(source, revision)
    if bundle.manifest.fingerprint != fingerprint:
        raise XLNetError(
            f"{source} now holds another model than the engine that was pickled. "
            "Put the same bundle there, or load the new one."
        )
    backend = open_bundle(bundle, Settings(*settings))
    backend.sessions.wait()
    return backend


def _device(bundle: Bundle, settings: Settings) -> Device:
    device = find_device(settings.device, settings.threads)
    if device.is_gpu and bundle.manifest.precision == "int8":
        raise XLNetError(
            f"onnxruntime has no integer products on {device.kind}, so this int8 bundle would "
            f"compute on the CPU. Use that, or `xlnet-onnx export --target {device.kind} "
            "--precision fp16`."
        )
    return device


def _engine_role(bundle: Bundle, device: Device) -> str:
    is_foreign = device.is_gpu and bundle.manifest.target != device.kind
    return "gpu" if is_foreign and "gpu" in bundle.manifest.graphs else "engine"


def _backend(sessions: Sessions, settings: Settings) -> OnnxBackend:
    """It reads only the files that the manifest lists: any other may belong to another model."""
    bundle, folder, manifest = sessions.bundle, sessions.bundle.folder, sessions.bundle.manifest
    config = with_labels(manifest.model_config(), settings.label_names, settings.problem_type)
    text = stored_tokenizer(folder, manifest.files)
    text = text.for_absolute_positions() if text and not config.has_memory else text
    modules = read_modules(folder) if MODULES in manifest.files else None
    parts = Parts(sessions, settings, config, text, modules)
    if manifest.format_version > 1:
        return EngineBackend(parts, _engine_role(bundle, sessions.device))
    from .published import PublishedBackend

    return PublishedBackend(parts)


def _require_stored_answers(backend: OnnxBackend, device: Device) -> None:
    """The export was checked on a CPU. Only a run shows what this GPU and its driver make of it."""
    from .stored_answers import changed_answers

    manifest = backend.bundle.manifest
    backend.sessions.wait()
    try:
        problems = changed_answers(backend, manifest)
    except XLNetError as error:
        if manifest.precision == "fp16" and "requires f16" in str(error):
            raise XLNetError(
                f"{device} has no float16. Export the model again, in fp32."
            ) from error
        raise XLNetError(f"A first run failed on {device}. {device.advice} ({error})") from error
    if problems:
        remedy = "a bundle in fp32" if manifest.precision == "fp16" else "another driver"
        raise XLNetError(
            f"{device} does not give the answers that the export stored. {problems[0]} "
            f"Use the CPU or {remedy}, or accept the error by exporting with a larger tolerance."
        )
