"""The column names that are understood without an option."""

import re

from .options import ReadOptions

# Spelled as `plain` gives them.
PAIRS = (
    ("sentence1", "sentence2"), ("sentencea", "sentenceb"), ("premise", "hypothesis"),
    ("question1", "question2"), ("text1", "text2"), ("texta", "textb"), ("text", "textpair"),
    ("1string", "2string"), ("question", "sentence"), ("question", "passage"),
    ("query", "passage"), ("query", "document"),
)  # fmt: skip
# Within a role, the first group that has a match wins. Two matches in one group are ambiguous.
Groups = tuple[str, ...]
TEXT: Groups = (
    "text", "sentence",
    "texts sentences review reviewtext content body comment commenttext tweet message document "
    "utterance phrase input prompt passage article description",
    "question query title headline",
)  # fmt: skip
LABEL: Groups = (
    "goldlabel", "label", "labels",
    "class category categories target sentiment intent topic emotion polarity isduplicate "
    "quality gold tag tags y",
    "rating stars score",
)  # fmt: skip
SCORE: Groups = ("score label target", "value similarity relatednessscore rating stars labels y")
WORDS: Groups = ("tokens words", "token word form")
TAGS: Groups = ("tags nertags", "tag nertag ner labels label", "postags upos pos")
QUESTION: Groups = ("question", "query")
CONTEXT: Groups = ("context", "article passage paragraph", "text document")
ANSWER: Groups = ("answers answer", "answertext")
OPTIONS: Groups = ("options choices endings",)
CHOICE: Groups = ("answer answerkey", "label correct gold answers")
SOURCE: Groups = (
    "source src sourcetext input inputtext",
    "text sentence document article dialogue prompt question",
)  # fmt: skip
TARGET: Groups = (
    "target tgt trg targettext output outputtext",
    "translation summary highlights reference completion response", "answer label labels",
)  # fmt: skip
TEMPLATE: Groups = ("template",)
LANGUAGES = {
    "en", "de", "fr", "es", "it", "pt", "nl", "cs", "ro", "ru", "zh", "ja",
    "english", "german", "french", "spanish", "italian", "portuguese", "russian", "chinese",
}  # fmt: skip
ID: Groups = ("id", "qid questionid")
IDS = {"id", "idx", "index", "no", "nr", "row", "uid", "guid", "unnamed0", "pairid"}
METADATA = IDS | {"file", "filename", "path", "url", "date", "timestamp", "user", "username"}
LABELS = {*" ".join(LABEL + SCORE).split()}
PAIRED = {name for pair in PAIRS for name in pair}
OPTION_COLUMN = re.compile(r"(?:option|choice|ending|answer)(\d{1,2}|[a-z])|([a-h])")

KNOWN = {
    *PAIRED,
    *" ".join(TEXT + LABEL + SCORE + WORDS + TAGS + CONTEXT + ANSWER + OPTIONS + ID).split(),
    *(IDS - {"no"}),
    "answerstart", "answerkey", "isimpossible",
} - {"y", "pos", "gold"}  # fmt: skip
SURE = {"text", "sentence", "id"}  # a header even alone
COMMON_LABELS = {
    "positive", "negative", "neutral", "pos", "neg", "true", "false", "yes", "no", "spam", "ham",
    "entailment", "notentailment", "contradiction",
}  # fmt: skip


def plain(name: object) -> str:
    """A name without case, spaces or punctuation: "Gold Label" and "gold_label" are the same."""
    return "".join(filter(str.isalnum, str(name)[:200].casefold()))


def known(options: ReadOptions) -> set[str]:
    """With the names that the user gave."""
    given = [options.text_column, options.pair_column, options.question_column]
    given += [*options.label_columns, *(options.class_columns or ())]
    return KNOWN | {plain(name) for name in given if name and not str(name).isdigit()}
