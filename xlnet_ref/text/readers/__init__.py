"""The one layer through which users' files are read. docs/files.md gives its rules.

Every reader is a generator that takes a path ("-" for standard input) and `ReadOptions`.
"""

from xlnet_ref.text.readers.choices import Choices, read_choices
from xlnet_ref.text.readers.labelled import Labelled, Scored, read_labelled, read_scored
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.questions import Question, Span, read_questions
from xlnet_ref.text.readers.tagged import Tagged, read_tagged
from xlnet_ref.text.readers.texts import read_lines, read_texts

__all__ = [
    "Choices",
    "Labelled",
    "Question",
    "ReadOptions",
    "Scored",
    "Span",
    "Tagged",
    "read_choices",
    "read_labelled",
    "read_lines",
    "read_questions",
    "read_scored",
    "read_tagged",
    "read_texts",
]
