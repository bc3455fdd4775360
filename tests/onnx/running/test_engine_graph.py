"""engine.onnx: blocks of rows, the shared cache, BERT, and the published graphs beside it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlnet_onnx
from tests.devices import DEVICE
from tests.models import generators, random_inputs
from xlnet_onnx.running import cache, encoder, sessions
from xlnet_onnx.running.published import PublishedBackend
from xlnet_ref import XLNetError
from xlnet_ref.call.backend import every_row, plain_segment
from xlnet_ref.spec.losses import log_softmax


def random_segment(rng, batch, past, positioned):
    """Any order, targets, rows to read and keys to keep."""
    length, targets = rng.integers(1, 12), rng.integers(0, 3)
    shape = batch, length
    order_BTT = rng.random((*shape, length)) < rng.choice([0.5, 1])
    order_BTT[..., -rng.integers(1, 4) :] &= rng.random() < 0.5
    rows = length + targets
    in_a_row_BT = every_row(batch, 0, length) + rng.integers(0, 30, (batch, 1))
    position_BT = np.where(rng.random((batch, 1)) < 0.6, in_a_row_BT, rng.integers(0, 50, shape))
    return replace(
        plain_segment(
            rng.integers(0, 40, shape), rng.random(shape) < 0.8, rng.integers(0, 3, shape)
        ),
        order_BTT=order_BTT,
        target_BP=rng.integers(0, length, (batch, targets)),
        used_BP=rng.random((batch, targets)) < 0.8,
        read_BN=every_row(batch, 0, rows)
        if rng.random() < 0.4
        else rng.integers(0, rows, (batch, 2)),
        keep=slice(*sorted(rng.integers(0, past + length + 1, 2).tolist())),
        position_BT=position_BT if positioned else None,
        memory_BTM=rng.random((*shape, past)) < 0.7 if positioned and rng.random() < 0.5 else None,
    )


@pytest.mark.parametrize("way", ["cpu", "cuda", "published"])
@given(rng=generators, positioned=st.booleans(), block=st.sampled_from([2, 3, 96]))
def test_any_tree_of_calls_equals_the_spec(exported, way, rng, positioned, block):
    """Each call goes on from any memory that is still held, so slots are shared and reused."""
    pair = exported("language", "fp32", "cuda" if way == "cuda" else "cpu", n_head=3)
    ours, spec = pair.engine._backend, pair.model._backend
    ours = PublishedBackend(ours.parts) if way == "published" else ours
    held = [(None, None)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "BLOCK_ROWS", block)
        for _ in range(6):
            mems, spec_mems = held[rng.integers(len(held))] if rng.random() < 0.4 else held[-1]
            if mems and rng.random() < 0.3:
                row_N = rng.integers(0, len(mems.real_BM), rng.integers(1, 4))
                key_NM = rng.integers(0, mems.length, (len(row_N), 5)) if mems.length else None
                mems, spec_mems = (
                    ours.take(mems, row_N, key_NM),
                    spec.take(spec_mems, row_N, key_NM),
                )
            batch, past = mems.real_BM.shape if mems else (2, 0)
            segment = random_segment(rng, batch, past, positioned and ours.keeps_positions)
            (found, mems), (expected, spec_mems) = (
                ours.encode(segment, mems),
                spec.encode(segment, spec_mems),
            )
            assert_allclose(found, expected, atol=2e-5)
            held = [*held[-2:], (mems, spec_mems)]


@pytest.mark.parametrize("way", ["cpu", "cuda"])
@given(rng=generators, rows=st.permutations(range(3)) | st.lists(st.integers(0, 2), min_size=1))
def test_beams_that_only_change_places_keep_their_own_memory(exported, way, rng, rows):
    pair, row_N = exported("language", "fp32", way, n_head=3), np.array(rows)
    earlier = replace(plain_segment(np.arange(12).reshape(3, 4)), keep=slice(0, 4))
    segment = plain_segment(rng.integers(40, size=(len(rows), 2)))
    spec, ours = pair.model._backend, pair.engine._backend
    reordered = replace(plain_segment(earlier.token_BT[row_N]), keep=slice(0, 4))
    expected = spec.encode(segment, spec.encode(reordered, None)[1])[0]
    for backend in (ours, spec):
        mems = backend.take(backend.encode(earlier, None)[1], row_N)
        assert_allclose(backend.encode(segment, mems)[0], expected, atol=2e-5)


@pytest.mark.parametrize("scattered", range(3))
def test_rows_go_in_blocks_only_if_every_texts_stand_in_a_row(exported, monkeypatch, scattered):
    pair, position_BT = exported("language"), np.tile(np.arange(12), (3, 1))
    position_BT[scattered, 7:] += 5
    segment = replace(plain_segment(np.arange(36).reshape(3, 12)), position_BT=position_BT)
    monkeypatch.setattr(encoder, "BLOCK_ROWS", 4)
    found, expected = (x._backend.encode(segment, None)[0] for x in (pair.engine, pair.model))
    assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("seer", range(4))
def test_a_last_token_that_any_row_sees_is_computed(exported, seer):
    pair, order_BTT = exported("language"), np.ones((1, 5, 5), bool)
    order_BTT[0, :, -1] = np.arange(5) == seer
    segment = plain_segment(np.arange(9, 14)[None])
    segment = replace(segment, order_BTT=order_BTT, read_BN=every_row(1, 0, 4))
    found, expected = (x._backend.encode(segment, None)[0] for x in (pair.engine, pair.model))
    assert_allclose(found, expected, atol=2e-5)


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU takes all rows at once")
def test_a_run_asks_for_the_memory_of_all_masks_and_of_one_blocks_scores(exported):
    backend, asked, rows = exported("bare").engine._backend, [], 3 * encoder.BLOCK_ROWS
    backend.allowing(asked.append).encode(plain_segment(np.zeros((2, rows), int)), None)
    assert asked == [20 * 2 * rows * (rows + encoder.BLOCK_ROWS * backend.config.n_head)]


def test_a_bounded_memory_stays_in_one_cache(exported):
    engine, caches, mems = exported("language", mem_len=6).engine, set(), None
    for token in range(100):
        mems = engine([[token % 40]], mems=mems, use_mems=True).mems
        caches.add(mems.states_LBMD[0].cache)
    assert len(caches) == 1


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU moves to a new cache")
def test_a_cache_grows_in_place_and_its_earlier_memories_stay(exported):
    pair, token_BT = exported("language"), np.arange(4 * cache.SPARE)[None] % 40

    def memories(run):
        first = last = run(token_BT[:, :3], use_mems=True).mems
        for token_B1 in token_BT.T[..., None]:
            last = run(token_B1, mems=last, use_mems=True).mems
        return first, last

    ours, spec = memories(pair.engine), memories(pair.model)
    assert ours[0].states_LBMD[0].cache is ours[1].states_LBMD[0].cache
    for mems, expected in zip(ours, spec, strict=True):
        found = pair.engine([[9]], mems=mems).logits
        assert_allclose(found, pair.model([[9]], mems=expected).logits, atol=2e-5)


def test_threads_can_go_on_from_one_memory(exported):
    pair = exported("language")
    mems, spec_mems = (run([[9, 10, 11]], use_mems=True).mems for run in (pair.engine, pair.model))

    def two_steps(run, start, token):
        return run([[12]], mems=run([[token]], mems=start).mems).logits

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda token: two_steps(pair.engine, mems, token), range(40)))
    assert_allclose(found, [two_steps(pair.model, spec_mems, n) for n in range(40)], atol=2e-5)


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU has graphs of its own")
def test_only_one_graph_with_the_layers_is_opened(exported, monkeypatch):
    bundle = exported().bundle
    opened, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda model, *rest, **more: opened.append(model) or session(model, *rest, **more),
    )
    engine = xlnet_onnx.load(bundle, threads=1)
    engine.classify(["short", "a long text " * 40], window=32)
    engine.embed(["short"])
    names = sorted(Path(model).stem for model in opened if isinstance(model, str))
    assert names == ["engine", "head", "move", "positions"]


def test_the_first_window_makes_the_position_keys_for_all(exported, monkeypatch):
    engine, roles, run = xlnet_onnx.load(exported().bundle), [], sessions.Sessions.run
    monkeypatch.setattr(
        sessions.Sessions,
        "run",
        lambda *given, **more: roles.append(given[1]) or run(*given, **more),
    )
    engine.classify(["a long text " * 200], window=64)
    assert roles.count("positions") == 1 < roles.count("engine")


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
@pytest.mark.parametrize("count", [0, 1])
def test_first_layers_equal_the_spec(exported, model_type, count):
    pair = exported("bare", **({"model_type": "bert"} if model_type == "bert" else {}))
    segment = replace(
        plain_segment(np.arange(9, 23).reshape(2, 7)), read_BN=np.array([[6, 0], [2, 3]])
    )
    found, expected = (
        x._backend.first_layers(count).encode(segment, None)[0] for x in (pair.engine, pair.model)
    )
    assert_allclose(found, expected, atol=2e-5)
    with pytest.raises(XLNetError, match="export the model again"):
        PublishedBackend(pair.engine._backend.parts).first_layers(count)


@pytest.mark.parametrize(
    ("model_type", "head", "target"),
    [
        ("bert", "bare", "cpu"),
        ("bert", "language", "portable"),
        ("bert", "span", "cpu"),
        ("distilbert", "sequence", "cpu"),
        ("roberta", "sequence", "cpu"),
        ("albert", "language", "cpu"),
    ],
)
@given(rng=generators, batch=st.integers(1, 4), length=st.integers(1, 20))
def test_bert_equals_numpy(exported, model_type, head, target, rng, batch, length):
    pair, inputs = (
        exported(head, target=target, model_type=model_type),
        random_inputs(rng, batch, length),
    )
    inputs["token_type_ids"] %= 2
    inputs["position_ids"] = rng.integers(0, 20, (batch, length)) if rng.random() < 0.5 else None
    found, expected = vars(pair.engine(**inputs)), vars(pair.model(**inputs))
    names = [name for name, value in found.items() if value is not None]
    assert ("pooler_output" in names) == (head == "bare")
    for name in names:
        assert_allclose(found[name], expected[name], atol=2e-5, err_msg=name)
    if inputs.pop("position_ids") is None:
        role = "hidden" if head in ("bare", "language") else "logits"  # of model.onnx
        for name, value in pair.engine._backend.sessions.run(role, inputs).items():
            assert_allclose(value, expected[name], atol=2e-5, err_msg=name)


@pytest.mark.skipif(DEVICE != "cpu", reason="int8 is for the CPU")
@pytest.mark.parametrize("head", ["bare", "language", "sequence", "token", "span"])
def test_int8_takes_embeddings_that_are_narrower_than_the_layers(exported, head):
    report = xlnet_onnx.verify(
        (pair := exported(head, "int8", model_type="albert")).bundle, pair.source
    )
    assert 0 < report.error < report.tolerance


@pytest.mark.parametrize("model_type", ["xlnet", "bert", "roberta"])
def test_the_graph_that_takes_vectors_equals_numpy(exported, tmp_path, model_type):
    pair = exported("token", model_type=model_type)
    xlnet_onnx.export(pair.source, tmp_path, inputs_embeds=True)
    feeds = {"inputs_embeds": np.random.default_rng(0).standard_normal((2, 5, 16), np.float32)}
    feeds |= {"attention_mask": np.ones((2, 5), int), "token_type_ids": np.zeros((2, 5), int)}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "embeds.onnx").run(None, feeds)
    assert_allclose(logits, pair.model(**feeds).logits, atol=2e-5)


def test_like_transformers_makes_token_type_ids_optional(exported, tmp_path):
    pair, token_ids = exported(), np.array([[9, 10, 4, 3]])
    xlnet_onnx.export(pair.source, tmp_path, like="transformers")
    like, default = (
        onnxruntime.InferenceSession(x / "model.onnx") for x in (tmp_path, pair.bundle)
    )
    without = {"input_ids": token_ids, "attention_mask": np.ones_like(token_ids)}
    for feeds in (without, without | {"token_type_ids": np.array([[0, 0, 0, 2]])}):
        assert_allclose(like.run(None, feeds)[0], pair.model(**feeds).logits, atol=2e-5)
    with pytest.raises(ValueError, match="token_type_ids"):
        default.run(None, without)


@pytest.mark.parametrize("like", [None, "transformers"])
def test_a_model_without_segment_ids_ignores_those_of_a_tokenizer(exported, tmp_path, like):
    pair, token_ids = exported(), np.array([[9, 10, 4, 3]])
    xlnet_onnx.export(pair.source, tmp_path, segment_ids=False, like=like)
    feeds = {"input_ids": token_ids, "attention_mask": np.ones_like(token_ids)}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, feeds | {"token_type_ids": np.array([[0, 1, 1, 2]])})
    assert_allclose(found, pair.model(**feeds).logits, atol=2e-5)


def test_an_engine_opens_its_graphs_after_its_folder_is_gone(exported, tmp_path):
    pair, texts = exported(), ["short", "a long text " * 40]
    engine = xlnet_onnx.load(shutil.copytree(pair.bundle, tmp_path / "bundle"), DEVICE, 1)
    shutil.rmtree(tmp_path / "bundle")
    assert engine.classify(texts, window=32) == pair.engine.classify(texts, window=32)


def test_a_short_text_does_not_wait_while_position_keys_are_made(exported, monkeypatch):
    engine = xlnet_onnx.load(exported("language", "fp32", "cpu").bundle, DEVICE)
    short = np.full((1, 5), 10)
    alone = engine(short).logits
    run, opening, answered = sessions.Sessions.run, Event(), Event()

    def slowly(self, role, *arguments, **options):
        if role == "positions":
            opening.set()
            assert answered.wait(30)
        return run(self, role, *arguments, **options)

    monkeypatch.setattr(sessions.Sessions, "run", slowly)
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(engine, np.full((1, 200), 10))
        assert opening.wait(30)
        beside = engine(short).logits
        answered.set()
        assert long.result().logits.shape[1] == 200
    assert_allclose(beside, alone, atol=1e-6)


@pytest.mark.parametrize("scale", [1, 100])  # at 100, an allowed token's probability rounds to 0
@pytest.mark.parametrize("count", [1, 6, 40])
def test_the_device_finds_the_most_likely_allowed_tokens(exported, count, scale):
    pair, rng = exported("language"), np.random.default_rng(0)
    h_ND = scale * rng.normal(size=(5, pair.model.config.d_model)).astype(np.float32)
    expected_NV = log_softmax(pair.model._backend.token_logits(h_ND))
    allowed_V = np.arange(expected_NV.shape[1]) % 3 == 0
    expected_NV[:, ~allowed_V] = -np.inf
    found_NK, token_NK = pair.engine._backend.best_tokens(h_ND, allowed_V, count)
    assert_allclose(np.sort(found_NK), np.sort(expected_NV)[:, -count:], atol=2e-5 * scale)
    assert_allclose(found_NK, np.take_along_axis(expected_NV, token_NK, 1), atol=2e-5 * scale)
