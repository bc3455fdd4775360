import json

import pytest

from tests.local_ray import on_ray  # noqa: F401
from tests.tasks.helpers import TAGS, model
from xlnet_onnx.ray_data import _has_quoting, mapped_rows, pool
from xlnet_ref import XLNetError
from xlnet_ref.bulk.job import BulkJob
from xlnet_ref.tasks.task import TASKS
from xlnet_ref.text.formatting import to_json
from xlnet_ref.text.readers import ReadOptions

# One cluster for everything, because starting it takes longer than the work.
JOBS = """
import runpy, sys
from xlnet_onnx.cli import main
bundle, folder = sys.argv[1:]
def command(task, source, out, *flags):
    paths = ["--input", f"{folder}/{source}", "--output", f"{folder}/{out}"]
    return main([task, bundle, "--ray", *paths, *flags])
assert command("classify", "in.csv", "labels", "--keep", "id") == 0
assert command("embed", "in.parquet", "vectors", "--keep", "id", "--pooling", "cls",
               "--text-column", "words", "--on-error", "mark", "--workers", "1") == 0
assert command("embed", "in.parquet", "never", "--text-column", "wordz") == 2
sys.argv[1:] = bundle, f"{folder}/in.txt", "2"
runpy.run_path("examples/ray_classify.py", run_name="__main__")
"""


def test_two_cpus_give_the_engines_rows(exported, on_ray, tmp_path):  # noqa: F811
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pair, texts = exported(), [f"line {n}, " * (n % 5) for n in range(600)]
    ids = [f"{n:04}" for n in range(600)]
    (tmp_path / "in.txt").write_text("".join(f"{text}\n" for text in texts))
    rows = (f'{id},"{text}"\n' for id, text in zip(ids, texts, strict=True))
    (tmp_path / "in.csv").write_text("id,text\n" + "".join(rows))
    table = pa.table({"id": pa.array(range(600), pa.int16()), "words": texts})
    pq.write_table(table, tmp_path / "in.parquet")

    printed = [json.loads(line) for line in on_ray(JOBS, pair.bundle, tmp_path).splitlines()]
    labels, expected = pq.read_table(tmp_path / "labels").to_pylist(), pair.engine.classify(texts)
    assert [row["text"] for row in printed] == texts and [row["id"] for row in labels] == ids
    for found in (printed, labels):
        assert [row["label"] for row in found] == [each.label for each in expected]
        assert [row["score"] for row in found] == pytest.approx(
            [e.score for e in expected], abs=1e-5
        )
    vectors = pq.read_table(tmp_path / "vectors")
    assert vectors["id"].equals(table["id"]) and vectors["error"].null_count == 600
    wanted = pair.engine.embed(texts, pooling="cls")
    assert vectors["embedding"].to_pylist() == pytest.approx(wanted, abs=1e-4)
    assert not (tmp_path / "never").exists()


@pytest.mark.parametrize(
    ("task", "head", "options"),
    [
        ("tag", "token", {}),
        ("answer", "span", {}),
        ("choose", "choice", {}),
        ("fill", "language", {}),
        ("score", "language", {}),
        ("generate", "language", {"max_new_tokens": 2}),
    ],
)
def test_a_workers_batches_share_one_schema_whatever_their_rows(task, head, options):
    pa = pytest.importorskip("pyarrow")
    made, record = model(head, labels=TAGS) if task == "tag" else model(head), TASKS[task]
    job = BulkJob(
        made._backend, record, record.options(**options), record.input(), None, ["id"], True
    )
    row = {"id": 1, "context": "A block.", "question": "A <mask>?", "options": ["a", "b"]}
    good = mapped_rows(job, pa.Table.from_pylist([row]))
    bad = mapped_rows(job, pa.Table.from_pylist([row | {"question": ["no text"]}]))
    assert good.schema == bad.schema and "must be a string" in bad["error"][0].as_py()
    ((each, result),) = job.results(list(job.read([row])))
    assert good.to_pylist() == [json.loads(to_json(job.row(each, job.record(result))))]


@pytest.mark.parametrize(
    ("cpus", "threads", "workers", "expected"),
    [
        ([1], 1, None, 1),
        ([2], 1, None, 2),
        ([2], 1, 5, 5),
        ([8], 4, None, 2),
        ([9], 4, None, 2),
        ([0, 8, 8], 1, None, 15),
        ([8, 8], 2, None, 7),
    ],
)
def test_workers_fill_the_cluster_and_leave_a_cpu_to_read_with(cpus, threads, workers, expected):
    count, needs = pool([{"CPU": count} for count in cpus], "cpu", threads, workers)
    assert count == expected and count * needs["num_cpus"] <= sum(cpus) - 1


def test_stray_quotes_are_judged_before_arrow_pairs_them(tmp_path):
    def has_quoting(content):
        (tmp_path / "a.tsv").write_text("id\ttext\n" + content)
        return _has_quoting(str(tmp_path / "a.tsv"), ReadOptions(), "\t")

    assert has_quoting('1\t"a ""b"""\n') and not has_quoting('1\t"Go," he said\n')
    with pytest.raises(XLNetError, match="lines 2 to 4 are one row or several"):
        has_quoting('1\t"a\n2\tb\n3\tc"\n')
