"""The one layer through which users' files are read. docs/files.md gives its rules.

Every reader is a generator that takes `ReadOptions` and a file, a folder, "-" for standard input,
or data in memory.
"""

from .choices import Choices, read_choices
from .labelled import Labelled, Scored, read_labelled, read_scored
from .options import ReadOptions
from .questions import Question, Span, read_questions
from .source import LOG, Data, as_keywords
from .tagged import Tagged, read_tagged
from .texts import read_lines, read_texts

__all__ = [
    "LOG", "Choices", "Data", "Labelled", "Question", "ReadOptions", "Scored", "Span", "Tagged",
    "as_keywords", "read_choices", "read_labelled", "read_lines", "read_questions", "read_scored",
    "read_tagged", "read_texts",
]  # fmt: skip
