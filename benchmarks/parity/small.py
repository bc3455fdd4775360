"""Small XLNets that transformers trains and saves, as a user's would be. It runs in the peer."""

import os
import random

import torch
import transformers

SIZES = {"d_model": 64, "n_layer": 2, "n_head": 4, "d_inner": 128, "initializer_range": 0.05}
CLASSES = {
    "sequence": "XLNetForSequenceClassification",
    "token": "XLNetForTokenClassification",
    "span": "XLNetForQuestionAnsweringSimple",
    "beam": "XLNetForQuestionAnswering",
    "choice": "XLNetForMultipleChoice",
    "language": "XLNetLMHeadModel",
}


def sequence(tokenizer, examples):
    texts, labels = zip(*examples, strict=True)
    return {**tokenizer(list(texts), padding=True), "labels": labels}


def token(tokenizer, examples):
    batch = tokenizer([words for words, _ in examples], is_split_into_words=True, padding=True)
    labels = [
        [-100 if word is None else tags[word] for word in batch.word_ids(row)]
        for row, (_, tags) in enumerate(examples)
    ]
    return {**batch, "labels": labels}


def span(tokenizer, examples):
    """Each example is a context, a question, and its answer's characters or None."""
    pairs = [example[:2] for example in examples]
    batch = tokenizer(pairs, padding=True, truncation="only_first", max_length=160)
    last, places = len(batch["input_ids"][0]) - 1, []
    for row, (*_, answer) in enumerate(examples):
        found = [batch.char_to_token(row, n) for n in (answer[0], answer[1] - 1)] if answer else []
        places.append(found if found and None not in found else [last, last])
    starts, ends = zip(*places, strict=True)
    return {**batch, "start_positions": starts, "end_positions": ends}


def beam(tokenizer, examples):
    batch = span(tokenizer, examples)
    last = len(batch["input_ids"][0]) - 1
    impossible = [float(start == last) for start in batch["start_positions"]]
    return batch | {"cls_index": [last] * len(examples), "is_impossible": impossible}


def choice(tokenizer, examples):
    rows = [[a, f"{b} {option}"] for (a, b, options), _ in examples for option in options]
    batch = tokenizer(rows, padding=True, return_tensors="pt")
    grouped = {name: values.unflatten(0, (len(examples), -1)) for name, values in batch.items()}
    return grouped | {"labels": [label for _, label in examples]}


def language(tokenizer, examples):
    """The last six of 24 tokens, from left to right."""
    ids = torch.tensor([tokenizer.encode(text)[:24] for text in examples])
    place, size = torch.arange(24), (len(ids), -1, -1)
    hidden = (place >= 18) & (place >= place[:, None])
    return {
        "input_ids": ids,
        "perm_mask": hidden.float().expand(size),
        "target_mapping": torch.eye(24)[18:].expand(size),
        "labels": ids[:, 18:].contiguous(),
    }


BATCHES = {each.__name__: each for each in (sequence, token, span, beam, choice, language)}


def train(head, vocabulary, examples, labels, steps, out):
    torch.manual_seed(0)
    draw = random.Random(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(vocabulary)
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    named |= {"label2id": {name: n for n, name in enumerate(labels)}} if labels else {}
    config = transformers.XLNetConfig(vocab_size=len(tokenizer), mem_len=None, **SIZES, **named)
    model = getattr(transformers, CLASSES[head])(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(steps):
        batch = BATCHES[head](tokenizer, draw.sample(examples, 16))
        model(**{name: torch.as_tensor(values) for name, values in batch.items()}).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(f"{out}.partial")
    tokenizer.save_pretrained(f"{out}.partial")
    os.rename(f"{out}.partial", out)
