"""Store tiny random models and what transformers' pipelines answer with them.

Run it in an environment with transformers 4.57, and in one with 5, sentence-transformers and peft:

    python -m tests.parity.regenerate
"""

import json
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
    if family not in ("xlnet", "bert"):
        return trained_tokenizer(family)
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


def trained_tokenizer(kind):
    """With the rules of RoBERTa or of ALBERT, or a Unigram as a user would train it."""
    from tokenizers import (
        Tokenizer,
        decoders,
        models,
        normalizers,
        pre_tokenizers,
        processors,
        trainers,
    )

    names = {"roberta": "<s> <pad> </s> <unk> <mask>", "albert": "[CLS] <pad> [SEP] <unk> [MASK]"}
    special = names.get(kind, "<cls> <pad> <sep> <unk> <mask>").split()
    cls, sep, options = (
        (special[0], 0),
        (special[2], 2),
        {"special_tokens": special, "show_progress": False},
    )
    if kind == "roberta":
        made = Tokenizer(models.BPE())
        made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        made.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=False)
        letters = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=320, initial_alphabet=letters, **options)
    else:
        made = Tokenizer(models.Unigram())
        made.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        cutters = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence(cutters), decoders.Metaspace()
        templates = {
            "albert": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"),
            "own": ("$A <sep> <cls>:2", "$A <sep> $B:1 <sep>:1 <cls>:2"),
        }
        if kind in templates:
            made.post_processor = processors.TemplateProcessing(*templates[kind], [cls, sep])
        trainer = trainers.UnigramTrainer(vocab_size=90, unk_token="<unk>", **options)
    made.train_from_iterator([*TEXTS[:3], LONG, WORDS], trainer)
    roles = dict(
        zip(
            ["cls_token", "pad_token", "sep_token", "unk_token", "mask_token"], special, strict=True
        )
    )
    if kind == "roberta":
        with tempfile.TemporaryDirectory() as folder:
            made.model.save(folder)
            return transformers.RobertaTokenizerFast.from_pretrained(folder, model_max_length=126)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, model_max_length=126, **roles
    )


def save(folder, family, head, labels, vocabulary=None, **sides):
    tokenizer = tokenizer_for(vocabulary or family)
    for name, side in sides.items():  # as if it had been loaded with them
        setattr(tokenizer, name, side)
        tokenizer.init_kwargs[name] = side
    settings = {"vocab_size": len(tokenizer), "initializer_range": 0.5}
    if labels:
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
    if family == "xlnet":
        config = transformers.XLNetConfig(d_model=8, n_layer=2, n_head=2, d_inner=8, **settings)
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 8, "max_position_embeddings": 128}
        own = {
            "albert": {"embedding_size": 4, "pad_token_id": 1},
            "roberta": {"type_vocab_size": 1},
        }
        config = transformers.AutoConfig.for_model(
            family, **sizes, **settings, **own.get(family, {})
        )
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


def record(folder, jobs, ask=peer.ask):
    lines = []
    for task, inputs, options in jobs:
        results = ask(task, str(folder), inputs, options)["results"]
        job = {"task": task, "inputs": inputs, "options": options}
        lines.append(peer.as_json(job | {"results": results}) + "\n")
    (folder / "expected.jsonl").write_text("".join(lines))


def relatives(root):
    heads = (
        {"QuestionAnswering": None}
        if MAJOR == 4
        else {"SequenceClassification": VERDICTS, "TokenClassification": TAGS, "MaskedLM": None}
    )
    for family in ("roberta", "albert"):
        for head, labels in heads.items():
            save(root / f"{family}-{head}", family, head, labels)
            record(root / f"{family}-{head}", JOBS[head])


def unusual_tokenizers(root):
    if MAJOR == 4:
        save(
            folder := root / "xlnet-question-first",
            "xlnet",
            "QuestionAnswering",
            None,
            padding_side="right",
        )
        return record(folder, JOBS["QuestionAnswering"])
    classes, tags = ("SequenceClassification", VERDICTS), ("TokenClassification", TAGS)
    for name, family, head, options in [
        ("xlnet-cuts-left", "xlnet", classes, {"truncation_side": "left"}),
        ("bert-cuts-left", "bert", classes, {"truncation_side": "left"}),
        ("bert-tags-cuts-left", "bert", tags, {"truncation_side": "left"}),
        ("xlnet-own-unigram", "xlnet", classes, {"vocabulary": "own"}),
        ("xlnet-no-template", "xlnet", classes, {"vocabulary": "plain"}),
    ]:
        save(root / name, family, *head, **options)
        record(root / name, JOBS[head[0]])


def sentence_settings(root):
    from sentence_transformers import CrossEncoder, SentenceTransformer, models

    with tempfile.TemporaryDirectory() as bare:
        save(bare, "bert", None, None, "albert")
        first = models.Transformer(bare, processing_kwargs={"text": {"max_length": 12}})
        options = {
            "prompts": {"query": "a name: ", "document": "value "},
            "default_prompt_name": "document",
        }
        steps = [first, models.Pooling(8), models.Normalize()]
        model = SentenceTransformer(modules=steps, truncate_dim=5, **options)
        model.save(str(folder := root / "bert-unigram-sentences"), create_model_card=False)
    asked = {}, {"prompt_name": "query"}, {"dimensions": 7}, {"dimensions": 3, "normalize": True}
    record(folder, [("sentences", [*TEXTS, LONG], options) for options in asked])
    queries = [[query, [*TEXTS, LONG, ""]] for query in ("What is bound?", LONG)]
    for family, options in (
        ("bert", {"activation_fn": torch.nn.Identity()}),
        ("roberta", {"max_length": 30}),
    ):
        with tempfile.TemporaryDirectory() as plain:
            save(plain, family, "SequenceClassification", ["LABEL_0"])
            CrossEncoder(plain, **options).save(
                str(folder := root / f"{family}-reranker"), create_model_card=False
            )
        record(folder, [("rerank", queries, {})])


def adapters(root):
    """The answers are those of peft's own model, with nothing merged."""
    import peft

    def adapted(base, folder, **options):
        auto = transformers.AutoModelForSequenceClassification
        config = peft.LoraConfig(task_type="SEQ_CLS", r=3, lora_alpha=5, **options)
        model = peft.get_peft_model(auto.from_pretrained(base, num_labels=3), config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data.normal_(std=0.3)
        model.peft_config["default"].base_model_name_or_path = base.name
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        pipeline = transformers.pipeline(
            "text-classification", model.eval(), tokenizer=tokenizer, device="cpu"
        )
        record(
            folder,
            JOBS["SequenceClassification"][:1],
            lambda _, __, texts, ___: {"results": peer.classify(pipeline, texts)},
        )

    save(beside := root / "xlnet-lora-beside", "xlnet", "SequenceClassification", VERDICTS)
    patterns = {"rank_pattern": {"layer_2": 2}, "alpha_pattern": {r"1\.ff\.layer_1": 11}}
    modules = {
        "target_modules": ["layer_1", "layer_2", "word_embedding"],
        "modules_to_save": ["logits_proj"],
    }
    adapted(beside, beside, use_rslora=True, bias="lora_only", **patterns, **modules)
    adapted(
        root / "roberta-MaskedLM",
        root / "roberta-lora-alone",
        target_modules=["query", "value"],
        lora_bias=True,
    )


def generation(root):
    save(folder := root / "xlnet-generation", "xlnet", "CausalLM", None)
    path = folder / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"repetition_penalty": 3.0}))
    record(folder, [("generate", TEXTS[:3], {"max_new_tokens": 12})])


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
    for more in (relatives, unusual_tokenizers, sentence_settings, adapters, generation)[
        : 2 if MAJOR == 4 else None
    ]:
        more(root)


if __name__ == "__main__":
    main()
