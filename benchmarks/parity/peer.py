"""transformers' side. It runs in an environment of its own, and imports nothing of ours.

Each line of standard input is a job in JSON, and gets one line back. A result is a list of
[key, score], such as [["POSITIVE", 0.99]], or a vector.
"""

import json
import sys
import time
from functools import lru_cache

import numpy as np
import torch
import transformers

from . import small

PIPELINES = {
    "classify": "text-classification",
    "zero_shot": "zero-shot-classification",
    "tag": "token-classification",
    "answer": "question-answering",
    "embed": "feature-extraction",
    "fill": "fill-mask",
    "generate": "text-generation",
}


@lru_cache(1)
def opened(task, source):
    if task == "sentences":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(source, device="cpu")
    if task == "rerank":
        from sentence_transformers import CrossEncoder

        return CrossEncoder(source, device="cpu")
    if task == "seq2seq":
        model = transformers.XLNetLMHeadModel.from_pretrained(source)
        return model, transformers.AutoTokenizer.from_pretrained(source)
    if task not in PIPELINES:
        kind = "MultipleChoice" if task == "choose" else "QuestionAnswering"
        auto = getattr(transformers, "AutoModelFor" + kind)
        auto = transformers.XLNetForQuestionAnswering if task == "answerable" else auto
        return auto.from_pretrained(source), transformers.AutoTokenizer.from_pretrained(source)
    pipeline = transformers.pipeline(PIPELINES[task], source, device="cpu")
    if task == "tag":  # the aggregations share the model's work; only the first is timed
        forward, seen = pipeline.model.forward, {}

        def once(input_ids, **keywords):
            if (key := tuple(input_ids[0].tolist())) not in seen:
                seen[key] = forward(input_ids, **keywords)
            return seen[key]

        pipeline.model.forward = once
    return pipeline


def classify(pipeline, texts, max_length=None):
    cut = {"truncation": True, "max_length": max_length} if max_length else {}
    return [[[found["label"], found["score"]]] for found in pipeline(texts, **cut)]


def zero_shot(pipeline, texts, labels, multi_label=False):
    found = (pipeline(text, labels, multi_label=multi_label) for text in texts)
    return [list(zip(each["labels"], each["scores"], strict=True)) for each in found]


def tag(pipeline, texts, aggregation):
    return [
        [[[e["entity_group"], e["start"], e["end"]], e["score"]] for e in entities]
        for entities in pipeline(texts, aggregation_strategy=aggregation)
    ]


def answer(pipeline, questions, top_k=1, window=None, no_answer_threshold=None):
    options = {"max_seq_len": window, "handle_impossible_answer": no_answer_threshold == 0.5}
    found = (pipeline(**question, top_k=top_k, **options) for question in questions)
    return [  # a context with fewer spans than top_k fills the list with barred ones, of score 0
        [[[a["answer"], a["start"], a["end"]], a["score"]] for a in answers if a["score"]]
        for answers in (each if isinstance(each, list) else [each] for each in found)
    ]


def embed(pipeline, texts):
    return [pipeline(text, return_tensors=True)[0].mean(0).numpy() for text in texts]


def sentences(model, texts, prompt_name=None, dimensions=None, normalize=False):
    options = {"truncate_dim": dimensions, "normalize_embeddings": normalize}
    return model.encode(texts, prompt_name=prompt_name, **options)


def rerank(model, queries):
    found = (model.rank(query, texts) for query, texts in queries)
    return [[[each["corpus_id"], each["score"]] for each in ranked] for ranked in found]


def fill(pipeline, texts):
    blanked = [text.replace("<mask>", pipeline.tokenizer.mask_token) for text in texts]
    return [[[each["token"], each["score"]] for each in pipeline(text)] for text in blanked]


def generate(pipeline, prompts, max_new_tokens):
    """The model's own `generate`: the pipeline would put a hidden passage before the prompt."""
    results = []
    for prompt in prompts:
        ids = torch.tensor([pipeline.tokenizer.encode(prompt, add_special_tokens=False)])
        out = pipeline.model.generate(
            ids, max_new_tokens=max_new_tokens, do_sample=False, eos_token_id=None
        )
        results.append([[out[0, ids.shape[1] :].tolist(), 1]])
    return results


def seq2seq(pair, sources, max_new_tokens, num_beams):
    """Greedy, with no cache: each step reads the row whole, with the masks of training."""
    (model, tokenizer), results = pair, []
    assert num_beams == 1
    end = tokenizer.sep_token_id
    barred = [id_ for id_ in range(9) if id_ != end]  # the special tokens
    for text in sources:
        source, target, total = [*tokenizer.encode(text, add_special_tokens=False), end], [], 0
        while len(target) < max_new_tokens and target[-1:] != [end]:
            rank = torch.tensor([-1] * len(source) + [*range(len(target) + 1)])
            logits = model(
                torch.tensor([[*source, *target, 0]]),
                token_type_ids=(rank >= 0).long()[None],
                perm_mask=((rank >= rank[:, None]) & (rank >= 0)).float()[None],
                target_mapping=(rank == len(target)).float()[None, None],
                use_mems=False,
            ).logits
            log_p = logits[0, 0].log_softmax(0)
            log_p[barred] = -torch.inf
            target.append(int(log_p.argmax()))
            total += float(log_p.max())
        results.append([[target, float(np.exp(total / len(target)))]])
    return results


def choose(pair, questions):
    """There is no pipeline, so the model is called as transformers' guide to the task calls it."""
    (model, tokenizer), results = pair, []
    for context, question, options in questions:
        rows = [[context, f"{question} {option}"] for option in options]
        batch = tokenizer(rows, padding=True, return_tensors="pt")
        scores = model(**{name: values[None] for name, values in batch.items()}).logits.softmax(1)
        results.append([[int(scores.argmax()), float(scores.max())]])
    return results


def answerable(pair, questions):
    """No pipeline runs the beam head, so this is its verdict on whether there is an answer."""
    (model, tokenizer), results = pair, []
    for each in questions:
        row = tokenizer(each["context"], each["question"], return_tensors="pt")
        barred = [part != 0 for part in row.sequence_ids()[:-1]] + [False]
        doubt = float(model(**row, p_mask=torch.tensor([barred]).float()).cls_logits.sigmoid())
        results.append([[doubt > 0.5, doubt]])
    return results


TASKS = (
    classify,
    zero_shot,
    tag,
    answer,
    embed,
    sentences,
    fill,
    generate,
    seq2seq,
    choose,
    answerable,
    rerank,
)


def ask(task, source, inputs, options):
    run, model = {each.__name__: each for each in TASKS}[task], opened(task, source)
    with torch.inference_mode():
        start = time.perf_counter()
        results = run(model, inputs, **options)
    return {"results": results, "seconds": time.perf_counter() - start}


def as_json(value):
    return json.dumps(value, default=lambda array: np.asarray(array).tolist())


def main():
    replies, sys.stdout = sys.stdout, sys.stderr  # a library's print must not pass for a reply
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(int(sys.argv[1]))
    jobs = {"ask": ask, "train": small.train, "version": lambda: transformers.__version__}
    for line in sys.stdin:
        name, keywords = json.loads(line)
        print(as_json(jobs[name](**keywords)), file=replies, flush=True)


if __name__ == "__main__":
    main()
