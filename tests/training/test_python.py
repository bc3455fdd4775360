"""`finetune`, `pretrain` and `create`, as a program calls them."""

import json
from dataclasses import fields

import numpy as np
import pytest

import xlnet_ref
from tests.models import SIZES, random_model, small_tokenizer
from tests.training.runs import REVIEWS, result_of, write_corpus, write_reviews
from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.cli import training
from xlnet_ref.cli.common import new_program
from xlnet_ref.text.readers import ReadOptions
from xlnet_ref.training.data.corpus import CorpusSource
from xlnet_ref.training.finetuning import FinetuneOptions
from xlnet_ref.training.pretraining import PretrainOptions

SHAPE = SIZES | {"vocab_size": 30, "initializer_range": 0.2}
# Each id is followed by the next, so that a model can predict them all.
COUNTING = [[(start + n) % 12 for n in range(5 + start % 4)] for start in range(12)] * 4


@pytest.fixture
def small(tmp_path):
    return {"config": SHAPE, "tokenizer": small_tokenizer(), "out": tmp_path / "out", "quiet": True}


def same_weights(one, other):
    return all(np.array_equal(tensor, other.tensors[name]) for name, tensor in one.tensors.items())


def test_files_lists_and_tables_give_the_same_model(tmp_path, small):
    pandas = pytest.importorskip("pandas")
    options = small | {"steps": 3, "overwrite": True}
    first = xlnet_ref.finetune("classify", write_reviews(tmp_path), eval=REVIEWS, **options)
    assert [entry["step"] for entry in first.log] == [0, 1, 2, 3]
    assert first.measures["count"] == len(REVIEWS)
    table = pandas.DataFrame(REVIEWS, columns=["said", "truth"])
    for examples, columns in [
        (iter(REVIEWS), {}),
        ([{"text": text, "label": label} for text, label in REVIEWS], {}),
        (table, {"text_column": "said", "label_column": "truth"}),
    ]:
        trained = xlnet_ref.finetune("classify", examples, **columns, **options)
        assert same_weights(first.model, trained.model)


def test_lines_in_memory_pretrain_as_their_file_does(tmp_path, small):
    path, options = write_corpus(tmp_path), small | {"steps": 2, "length": 16, "overwrite": True}
    lines = path.read_text("utf-8").split("\n")
    first, *others = (xlnet_ref.pretrain(each, **options) for each in (path, [str(path)], lines))
    assert all(same_weights(first.model, other.model) for other in others)


def test_a_callback_stops_a_run_that_can_then_resume(small):
    whole = xlnet_ref.finetune("classify", REVIEWS, steps=5, **small)
    stopped = xlnet_ref.finetune(
        "classify", REVIEWS, steps=5, overwrite=True, callback=lambda e: e["step"] == 2, **small
    )
    assert (len(stopped.log), stopped.measures["steps"]) == (2, 2)
    seen = []
    resumed = xlnet_ref.finetune(
        "classify", REVIEWS, steps=5, resume=True, callback=seen.append, **small
    )
    assert [entry["loss"] for entry in seen] == [entry["loss"] for entry in whole.log[2:]]
    assert same_weights(whole.model, resumed.model)


def test_a_model_that_is_trained_further_stays_as_it_was(tmp_path):
    start, copy = (xlnet_ref.create(SHAPE, tokenizer=small_tokenizer()) for _ in range(2))
    xlnet_ref.finetune("classify", REVIEWS, source=start, steps=1, out=tmp_path, quiet=True)
    assert same_weights(start, copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": "high"}, r"learning_rate is 'high'. Expected a number in \(0, inf\)"),
        ({"steps": 2.5}, "steps is 2.5. Expected a whole number"),
        ({"steps": 1, "epochs": 1}, "only one of `steps` and `epochs`"),
        ({"learning_rte": 1}, "Did you mean learning_rate"),
        ({"source": "lm"}, "only one of `source` and `config`"),
        ({"callback": 3}, "callback is 3. Expected a function"),
        ({"resume": "yes"}, "^resume is 'yes'. Expected True or False"),
        ({"label_names": ["a", "b"]}, "examples, row 1: the label 'true'.*`label_names`"),
        ({"label_column": "stars"}, "stars"),
        ({"steps": 2, "learning_rate": 1e30}, "a lower `learning_rate`"),
    ],
)
def test_errors_name_keywords(small, options, message):
    with pytest.raises(XLNetError, match=message) as caught:
        xlnet_ref.finetune(
            "classify", [{"text": a, "label": b} for a, b in REVIEWS], **small | options
        )
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "kind"), [("finetune", FinetuneOptions), ("pretrain", PretrainOptions)]
)
def test_every_keyword_but_a_function_has_its_flag(command, kind):
    _, commands = new_program("xlnet-ref", "", "")
    training.register(commands)
    flags = {x.dest for x in commands.choices[command]._actions if x.option_strings}
    expected = {field.name for field in fields(kind)} - {
        "callback",
        "sampler",
        "eval_sampler",
        "loss",
    }
    assert flags - {"help", "version", "json"} == expected


@pytest.mark.parametrize("missing", ["typo.txt", "typo", "my folder/a typo"])
def test_a_missing_file_among_others_is_not_taken_for_text(tmp_path, missing):
    files = [str(write_corpus(tmp_path)), missing]
    with pytest.raises(XLNetError, match=f"{missing} is not a file or folder"):
        xlnet_ref.pretrain(files, out=tmp_path / "out")
    with pytest.raises(XLNetError, match=r"a\.txt is not a file or folder"):
        xlnet_ref.pretrain(["a.txt", "b.txt"], out=tmp_path / "out")
    lines = ["A line of text.", ".", "And one more."]
    assert CorpusSource.of(lines, "corpus", ReadOptions()).items == lines


@pytest.mark.filterwarnings("error::xlnet_ref.XLNetWarning")
def test_only_the_loss_of_a_trained_head_is_warned_of(tmp_path):
    options = {"steps": 1, "quiet": True, "overwrite": True, "out": tmp_path / "out"}
    xlnet_ref.finetune("classify", REVIEWS, source=random_model(text=True), **options)
    with pytest.warns(XLNetWarning, match="no head that fits"):
        xlnet_ref.finetune("classify", REVIEWS, source=random_model("token", text=True), **options)


def test_create_takes_a_dict_a_file_or_a_size(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SHAPE))
    model = xlnet_ref.create(SHAPE, seed=1)
    assert model([[1, 2]]).logits.shape == (1, 2, SHAPE["vocab_size"])
    assert same_weights(model, xlnet_ref.create(tmp_path / "config.json", seed=1))
    assert not same_weights(model, xlnet_ref.create(SHAPE))
    assert xlnet_ref.create("tiny")([[1]]).logits.shape == (1, 1, 4000)
    assert xlnet_ref.create(SHAPE | {"architectures": ["XLNetModel"]}).config.head == "bare"
    with pytest.raises(XLNetError, match="tiny, mini, small, base, large"):
        xlnet_ref.create("huge")


def test_a_new_bert_reads_the_vocabulary_that_is_learned_for_it(tmp_path):
    """That is XLNet's kind, with a third segment id and its padding on the left."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"model_type": "bert", "intermediate_size": 16, "initializer_range": 0.3, **sizes}
    options = {"config": config, "vocab_size": 200, "steps": 2, "out": tmp_path / "run"}
    xlnet_ref.finetune("classify", REVIEWS, **options)
    model, texts = xlnet_ref.load(tmp_path / "run"), ["good", "a good film, and a long one"]
    alone = [model.classify([text])[0].score for text in texts]
    assert [each.score for each in model.classify(texts)] == pytest.approx(alone, abs=1e-6)


def test_a_model_without_a_tokenizer_learns_ids(tmp_path):
    start = xlnet_ref.create(SHAPE | {"vocab_size": 12, "d_model": 32, "d_head": 16, "dropout": 0})
    options = {"steps": 150, "learning_rate": 0.01, "target_share": 0.5, "quiet": True}
    trained = xlnet_ref.pretrain(COUNTING, source=start, eval=COUNTING, out=tmp_path, **options)
    assert trained.measures["held_out_loss"] < trained.measures["unigram_loss"] / 5
    masks = {"perm_mask": np.tile([0, 0, 1, 0], (1, 4, 1)), "target_mapping": [[[0, 0, 1, 0]]]}
    assert trained.model([[3, 4, 0, 6]], **masks).logits.argmax() == 5


@pytest.mark.parametrize("objective", ["plm", "ar"])
def test_a_file_of_ids_trains_as_a_list_does(tmp_path, capsys, objective):
    (tmp_path / "ids.txt").write_text("\n".join(map(str, COUNTING)))
    options = {"steps": 2, "objective": objective}
    trained = xlnet_ref.pretrain(COUNTING, out=tmp_path / "a", quiet=True, **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    result_of(capsys, "pretrain", tmp_path / "ids.txt", "--ids", *flags, "--out", tmp_path / "b")
    assert trained.model.config.vocab_size == 12
    assert same_weights(trained.model, xlnet_ref.load(tmp_path / "b"))


def test_the_sampler_decides_the_targets_and_their_order(tmp_path):
    start = random_model(dtype="float32", dropout=0, dropatt=0)
    sequences = [[3, 1, 4, 1, 5], [9, 2, 6]]
    options = {"steps": 1, "batch_size": 2, "out": tmp_path, "quiet": True}
    trained = xlnet_ref.pretrain(
        sequences, source=start, sampler=lambda ids, rng: [len(ids) - 1, 0], **options
    )
    losses = []
    for ids in sequences:
        hidden = np.zeros((1, len(ids), len(ids)))
        hidden[0, :, 0] = hidden[0, 1:, -1] = 1  # only the first token sees the last, which leads
        mapping = np.eye(len(ids))[None, [0, -1]]
        labels = [[ids[0], ids[-1]]]
        losses.append(start([ids], perm_mask=hidden, target_mapping=mapping, labels=labels).loss)
    assert trained.log[0]["loss"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_a_sampler_of_text_sees_no_special_tokens(tmp_path, small):
    seen = set()

    def first_token(ids, rng):
        seen.update(ids.tolist())
        return [0]

    xlnet_ref.pretrain(write_corpus(tmp_path), sampler=first_token, steps=2, length=16, **small)
    assert seen and not seen & {small_tokenizer().sep_id, small_tokenizer().cls_id}


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ([[1, 2], [3, -1]], {}, r"corpus\[1\] is \[3, -1\]"),
        ([[1, 2], [0.5]], {}, r"corpus\[1\] is \[0.5\]"),
        ([[1, 20]], {"vocab_size": 10}, "from 0 to 9"),
        (["a text", 3], {"tokenizer": small_tokenizer()}, r"corpus\[1\] is 3"),
        ([], {}, "corpus is empty"),
        (COUNTING, {"objective": "mlm"}, "mask token"),
        (COUNTING, {"mem_len": 4}, "Leave out `mem_len`"),
        (COUNTING, {"sampler": lambda ids, rng: [0, 0]}, "each once"),
        (COUNTING, {"sampler": lambda ids, rng: [len(ids)]}, "each once"),
        (COUNTING, {"sampler": lambda ids, rng: ids > 3}, "each once"),
        (COUNTING, {"sampler": lambda ids, rng: []}, "has no target"),
    ],
)
def test_mistakes_in_a_corpus_are_named(tmp_path, corpus, options, message):
    with pytest.raises(XLNetError, match=message):
        xlnet_ref.pretrain(corpus, steps=1, out=tmp_path, quiet=True, **options)
