"""Writes saved/: small tokenizers as transformers saves them, with what it makes of awkward texts.

Run it once with transformers 4.57 and once with 5.
"""

import json
import shutil
import tempfile
from pathlib import Path

import transformers

from tests.text.tokenizer.vocabularies import small_wordpiece

HERE = Path(__file__).parent
TEXTS = [
    "In 2008, the class (if any) is called.Next-door",
    "",
    " ",
    "  two  spaces,\tand a line\nend ",
    "``Café'' cafe\u0301 NAÏVE İΣ ½ ﬁn …",
    "今天 パン 한국어 हिन्दी 😀 a😀b",
    "a<sep>b <unk> <mask> <eop> [SEP] x[MASK] [E1]x in New York",
    "zero\u200bwidth x\x01y ２ !!!!!!! ▁a ##ing",
]
MAJOR = transformers.__version__[0]


def record(tokenizer):
    encoded = tokenizer(TEXTS, add_special_tokens=False, return_offsets_mapping=True)
    rows = zip(encoded.input_ids, encoded.offset_mapping, strict=True)
    return {
        "pair": dict(tokenizer("a", "b c")),
        "texts": {
            TEXTS[n]: [[i, *o, w] for i, o, w in zip(*row, encoded.word_ids(n), strict=True)]
            for n, row in enumerate(rows)
        },
    }


def write(model_type, files, **settings):
    folder = HERE / "saved" / f"{model_type}{MAJOR}"
    config = {"model_type": model_type, "transformers_version": transformers.__version__}
    with tempfile.TemporaryDirectory() as source:
        for name, content in {**files, "config.json": json.dumps(config).encode()}.items():
            Path(source, name).write_bytes(content)
        expected = {"vocabulary alone": record(transformers.AutoTokenizer.from_pretrained(source))}
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **settings)
        tokenizer.add_tokens(["[E1]", "New York"])
        tokenizer.save_pretrained(folder)
        shutil.copy(Path(source, "config.json"), folder)
    expected["saved"] = record(transformers.AutoTokenizer.from_pretrained(folder))
    for path in folder.glob("*.json"):  # the same content in fewer lines
        path.write_text(json.dumps(json.loads(path.read_bytes())) + "\n")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


spiece = (HERE.parent / "checkpoint/fixtures/sentencepiece/spiece.model").read_bytes()
write("xlnet", {"spiece.model": spiece}, model_max_length=128)
wordpiece = small_wordpiece(250)
vocabulary = "".join(f"{wordpiece.piece(id_)}\n" for id_ in range(len(wordpiece)))
write("bert", {"vocab.txt": vocabulary.encode()}, do_lower_case=MAJOR == "5", model_max_length=128)
