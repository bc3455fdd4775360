"""Store tiny random models and what transformers' pipelines answer with them.

Run it in an environment with transformers 4.57, and in one with 5 and sentence-transformers:

    python -m tests.parity.regenerate
"""

import shutil
import string
import tempfile
from pathlib import Path

import torch
import transformers

from benchmarks.parity import peer

HERE = Path(__file__).parent
MAJOR = int(transformers.__version__[0])
WORDS = "the a is of and to in object class name bound value 28 March ##s ##ing ##ed"
TEXTS = [
    "The object's name is bound, on March 28, 2015, to a class.",
    "No.",
    "  Two  spaces,\ta tab (and “quotes”) - naming values! ",
    "Café 中文 😀 and a literal <unk>, <sep>, [UNK] or [SEP] stay.",
]
LONG = " ".join(f"Object {n} is bound to the name of a class." for n in range(30))
PAIRS = [{"text": a, "text_pair": b} for a in TEXTS[:3] for b in [*TEXTS[:3], ""]]
QUESTIONS = [
    {"question": question, "context": context}
    for question in ("What is bound?", "A <cls> or [CLS]?")
    for context in [*TEXTS, LONG[:300]]
]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "E-LOC"]
VERDICTS = ["neutral", "entailment", "contradiction"]
JOBS = {
    "SequenceClassification": [
        ("classify", [*TEXTS, *PAIRS], {}),
        *(("classify", PAIRS, {"max_length": length}) for length in (15, 16)),
        *(
            ("zero_shot", [*TEXTS, LONG], {"labels": ["a class", "names"], "multi_label": several})
            for several in (False, True)
        ),
    ],
    "TokenClassification": [
        ("tag", [*TEXTS, LONG[:200]], {"aggregation": name})
        for name in ("simple", "first", "average", "max")
    ],
    "QuestionAnswering": [
        ("answer", QUESTIONS, {"top_k": 3}),
        ("answer", [{"question": "What?", "context": LONG}], {"top_k": 3}),
    ],
    "MultipleChoice": [("choose", [[text, "It is", ["a", "the name"]] for text in TEXTS], {})],
    "MaskedLM": [("fill", ["The <mask> is bound.", "<mask> of a class"], {})],
}
MODELS = {  # each folder's family, head, labels and further jobs
    4: [
        ("xlnet", "SequenceClassification", VERDICTS, [("embed", TEXTS, {})]),
        ("xlnet", "TokenClassification", TAGS, []),
        ("xlnet", "QuestionAnswering", None, []),
        ("bert", "QuestionAnswering", None, [("answer", QUESTIONS, {"no_answer_threshold": 0.5})]),
    ],
    5: [
        ("xlnet", "SequenceClassification", VERDICTS, [("classify", [LONG], {})]),
        ("xlnet", "SequenceClassification", ["score"], []),
        ("xlnet", "TokenClassification", TAGS, [("tag", [LONG], {"aggregation": "first"})]),
        ("xlnet", "MultipleChoice", None, []),
        ("bert", "SequenceClassification", VERDICTS, []),
        ("bert", "TokenClassification", TAGS, []),
        ("bert", "MaskedLM", None, []),
    ],
}


def tokenizer_for(family):
    with tempfile.TemporaryDirectory() as folder:
        if family == "xlnet":
            shutil.copy(HERE.parent / "checkpoint/fixtures/sentencepiece/spiece.model", folder)
            return transformers.XLNetTokenizerFast.from_pretrained(folder)
        letters = string.ascii_lowercase + string.digits
        pieces = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *letters,
            *".,'?!-<>中",
            *WORDS.split(),
        ]
        pieces += [f"##{letter}" for letter in letters]
        Path(folder, "vocab.txt").write_text("\n".join(dict.fromkeys(pieces)), "utf-8")
        return transformers.BertTokenizerFast.from_pretrained(folder, model_max_length=64)


def save(folder, family, head, labels):
    tokenizer = tokenizer_for(family)
    settings = {"vocab_size": len(tokenizer), "initializer_range": 0.5}
    if labels:
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
    if family == "xlnet":
        config = transformers.XLNetConfig(d_model=8, n_layer=2, n_head=2, d_inner=8, **settings)
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 8, "max_position_embeddings": 128}
        config = transformers.BertConfig(**sizes, **settings)
    auto = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_sentences(folder, family, pooling):
    from sentence_transformers import SentenceTransformer, models

    with tempfile.TemporaryDirectory() as bare:
        save(bare, family, None, None)
        steps = [models.Transformer(bare, max_seq_length=24), models.Pooling(8, pooling)]
        steps += [models.Dense(8 * len(pooling), 4), models.Normalize()]
        SentenceTransformer(modules=steps).save(str(folder), create_model_card=False)


def record(folder, jobs):
    lines = []
    for task, inputs, options in jobs:
        results = peer.ask(task, str(folder), inputs, options)["results"]
        job = {"task": task, "inputs": inputs, "options": options}
        lines.append(peer.as_json(job | {"results": results}) + "\n")
    (folder / "expected.jsonl").write_text("".join(lines))


def main():
    root = HERE / f"transformers{MAJOR}"
    shutil.rmtree(root, ignore_errors=True)
    torch.manual_seed(0)
    for family, head, labels, further in MODELS[MAJOR]:
        is_lone = labels == ["score"]
        folder = root / f"{family}-{'OneLabel' if is_lone else head}"
        save(folder, family, head, labels)
        record(folder, (JOBS[head][:1] if is_lone else JOBS[head]) + further)
    if MAJOR > 4:
        for family, pooling in ("bert", ["mean"]), ("xlnet", ["cls", "max", "lasttoken"]):
            save_sentences(root / f"{family}-sentences", family, pooling)
            record(root / f"{family}-sentences", [("sentences", [*TEXTS, LONG], {})])


if __name__ == "__main__":
    main()
