import json

import pytest

from tests.tasks.helpers import TAGS, TEXTS, model
from xlnet_ref.bulk import chunks
from xlnet_ref.cli import tasks
from xlnet_ref.cli.common import new_program, run_program

NLI = ("contradiction", "entailment")
MODELS = {
    "tagger": lambda: model("token", labels=TAGS),
    "judge": lambda: model("sequence", labels=NLI),
    "several": lambda: model("sequence", labels=TAGS, problem_type="multi_label_classification"),
}


def load(name):
    return MODELS[name]() if name in MODELS else model(name)


@pytest.fixture
def run(capsys):
    def run(*argv, status=0):
        parser, commands = new_program("xl", "", "")
        tasks.register(commands, "xl", lambda args: load(args.model)._backend, lambda parser: None)
        assert run_program(parser, [str(part) for part in argv]) == status
        out, err = capsys.readouterr()
        if status:
            return err
        return [json.loads(line) if "--json" in argv else line for line in out.splitlines()]

    return run


@pytest.mark.parametrize(
    "command",
    [
        ["classify", "judge", "--pair", "It is."],
        ["classify", "several"],
        ["zero-shot", "judge", "--labels", "a, b"],
        ["zero_shot", "judge", "--labels", "a", "--multi-label"],
        ["embed", "bare"],
        ["embed", "bare", "--pooling", "none"],
        ["tag", "tagger"],
        ["answer", "beam", "--context", "One\ntwo\nthree\nfour", "--no-answer-threshold", 1],
        ["choose", "choice", "--option", "a", "--option", "b\nc"],
        ["fill", "language"],
        ["score", "language", "--order", "random"],
        ["generate", "language", "--max-new-tokens", 3, "--seed", 1],
    ],
    ids=lambda command: command[0],
)
def test_each_input_gets_one_line(run, command, tmp_path, monkeypatch):
    texts, path = ["A <mask> b.", "", "The <mask>"], tmp_path / "texts.txt"
    path.write_text("\n".join(texts) + "\n")
    assert len(run(*command, *texts, "--json")) == 3
    from_arguments = run(*command, *texts)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 50)
    assert run(*command, "--input", path) == from_arguments and len(from_arguments) == 3


def test_json_has_the_methods_results_under_the_pipelines_keys(run):
    text, lm = TEXTS[3], load("language")
    (got,), (want,) = run("classify", "judge", text, "--json"), load("judge").classify(text)
    assert (got["label"], got["score"], got["scores"]) == (want.label, want.score, want.scores)
    (got,) = run("zero_shot", "judge", text, "--labels", "a,b,c", "--json")
    (want,) = load("judge").zero_shot(text, ["a", "b", "c"])
    assert dict(zip(got["labels"], got["scores"], strict=True)) == want.scores
    assert got["labels"][0] == want.label
    (got,) = run("embed", "bare", text, "--pooling", "cls", "--max-length", 9, "--json")
    assert got["embedding"] == load("bare").embed(text, pooling="cls", max_length=9)[0].tolist()
    (got,) = run("tag", "tagger", text, "--json")
    assert got["entities"] and all(
        text[e["start"] : e["end"]] == e["word"] for e in got["entities"]
    )
    (got,) = run("answer", "span", "Who?", "--context", text, "--no-answer-threshold", 1, "--json")
    assert text[got["start"] : got["end"]] == got["answer"] != ""
    (got,) = run("fill", "language", "A <mask>", "--top-k", 2, "--json")
    assert [c["sequence"] for c in got["candidates"]] == [
        f.text for f in lm.fill("A <mask>")[0][:2]
    ]
    assert got["sequence"] == got["candidates"][0]["sequence"]
    (got,) = run("score", "language", "The object", "--span", "4:10", "--json")
    assert got["token_ids"] == lm.tokenizer.ids("object")
    (got,) = run("score", "language", "The object", "--order", "1,0", "--json")
    assert got["log_likelihood"] == lm.score("The object", order=[1, 0])[0].log_likelihood
    (got,) = run("generate", "language", "The", "--top-k", 9, "--seed", 4, "--json")
    assert got["token_ids"] == lm.generate("The", top_k=9, seed=4).token_ids
    assert got["generated_text"] == lm.tokenizer.decode(lm.tokenizer.ids("The") + got["token_ids"])


def test_questions_and_examples_come_from_files(run, tmp_path):
    path = tmp_path / "rows.jsonl"
    row = {"context": TEXTS[0], "question": "What?", "options": ["block", "x"], "answer": "block"}
    path.write_text(json.dumps(row) + "\n")
    assert run("answer", "span", "--input", path) == run(
        "answer", "span", "What?", "--context", TEXTS[0]
    )
    (chosen,) = run("choose", "choice", "--input", path, "--json")
    assert chosen["answer"] == load("choice").choose([row])[0].option
    right = float(chosen["answer"] == "block")
    assert run("evaluate", "choice", path, "--json") == [{"accuracy": right, "count": 1}]
    assert run("evaluate", "choice", path) == [f"accuracy\t{right:.4f}", "count\t1"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["classify", "judge"], "--input"),
        (["classify", "judge", "a", "--input", "b"], "either"),
        (["classify", "bare", "--input", "absent.txt"], "no head"),
        (["answer", "span", "Why?"], "--context"),
        (["choose", "choice", "Why?"], "--option"),
        (["generate", "language", "a", "--temperature", "nan"], "temperature"),
        (["generate", "language", "a", "--max-new-tokens", "-1"], "--max-new-tokens is -1"),
    ],
)
def test_a_mistake_exits_with_one_message(run, argv, message):
    error = run(*argv, status=2)
    assert message in error and error.count("\n") == 1
