"""Inputs and right answers from the public files that docs/results.md lists."""

import random
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from xlnet_ref.tasks import schemes
from xlnet_ref.text import readers
from xlnet_ref.text.words import join_words

CLASSES = ["NEGATIVE", "POSITIVE"]


@dataclass(frozen=True)
class Data:
    """Without a folder, the inputs are Python's own manual, and have no right answers."""

    folder: Path | None

    def reviews(self, part="dev"):
        if not self.folder:
            return [(text, None) for text in self._sentences()]
        rows = readers.read_labelled(self.folder / "sst2" / f"{part}.tsv")
        return [(row.text, int(row.labels[0])) for row in rows]

    def pairs(self):
        texts = [text for text, _ in self.reviews()]
        return [
            ({"text": a, "text_pair": b}, None) for a, b in zip(texts, texts[::-1], strict=True)
        ]

    def choices(self, part="dev"):
        return [([text, "It was", ["bad", "good"]], label) for text, label in self.reviews(part)]

    def tagged(self, part):
        rows = readers.read_tagged(self.folder / "wnut17" / f"{part}.conll")
        return [(row.words, row.tags) for row in rows]

    def entities(self):
        if not self.folder:
            return self.reviews()
        found = []
        for words, tags in self.tagged("dev"):
            text, spans = join_words(words, spaced=True)
            gold = {(type, spans[a][0], spans[b - 1][1]) for type, a, b in schemes.entities(tags)}
            found.append((text, gold))
        return found

    def squad(self):
        return list(readers.read_questions(self.folder / "squad2" / "small.json"))

    def questions(self, *, answerable=True):
        if not self.folder:
            return [({"question": "What is it?", "context": t}, None) for t in self.paragraphs()]
        return [
            ({"question": q.question, "context": q.context}, [a.text for a in q.answers])
            for q in self.squad()
            if q.answers or not answerable
        ]

    def long_questions(self):
        """Each context comes after a long text about something else."""
        both = zip(self.questions()[::5], self.long_texts(), strict=False)
        return [(q | {"context": f"{text} {q['context']}"}, gold) for (q, gold), (text, _) in both]

    def rankings(self):
        """A question's own passage, another's, and a text of more than 512 tokens."""
        asked, long = [q for q, _ in self.questions()], [text for text, _ in self.long_texts()]
        return [
            ([q["question"], [q["context"], asked[-1 - n]["context"], text]], 0)
            for n, (q, text) in enumerate(zip(asked[::3], long, strict=False))
        ]

    def paragraphs(self, part="test"):
        if self.folder:
            texts = (self.folder / "wikitext2" / f"{part}.txt").read_text("utf-8").splitlines()
        else:
            texts = "\n\n".join(topics.values()).split("\n\n")
        return [" ".join(words) for text in texts if len(words := text.split()) >= 40]

    def _sentences(self):
        found = (part for text in self.paragraphs() for part in text.split(". ")[:-1])
        return [f"{part}." for part in found if 8 <= len(part.split()) <= 40][:300]

    def blanks(self):
        """One word of each sentence is left out. Our fill takes <mask> for any model."""
        draw, found = random.Random(0), []
        for words in map(str.split, self._sentences()):
            if places := [n for n, word in enumerate(words) if word.isalpha()]:
                n = draw.choice(places)
                found.append((" ".join([*words[:n], "<mask>", *words[n + 1 :]]), words[n]))
        return found

    def translations(self):
        if not self.folder:
            return self.reviews()
        stem = self.folder / "multi30k" / "test"
        return [pair.text for pair in readers.read_paired(f"{stem}.en", targets=f"{stem}.de")]

    def prompts(self):
        return [(text[:-1].strip(), None) for text in self._sentences()[:50]]

    def long_texts(self):
        """From 500 to 900 words, so each is past the default window of 512 tokens."""
        words = " ".join(self.paragraphs()).split()
        return [(" ".join(words[400 * n :][: 500 + 10 * n]), None) for n in range(40)]
