"""The one layer through which users' files are read. docs/files.md gives its rules.

Every reader is a generator that takes `ReadOptions` and a file, a folder, "-" for standard input,
or data in memory.
"""

import logging
from typing import TYPE_CHECKING

from ...startup import importing_on_use
from .options import ReadOptions

LOG = logging.getLogger(__name__)
_NAMES = {
    ".labelled": ("Labelled", "Scored", "read_labelled", "read_scored"),
    ".paired": ("Paired", "read_paired"),
    ".questions": ("Choices", "Question", "Span", "read_choices", "read_questions"),
    ".source": ("Data",),
    ".tagged": ("Tagged", "read_tagged"),
    ".texts": ("read_lines", "read_texts"),
}

if TYPE_CHECKING:
    from .labelled import Labelled, Scored, read_labelled, read_scored
    from .paired import Paired, read_paired
    from .questions import Choices, Question, Span, read_choices, read_questions
    from .source import Data
    from .tagged import Tagged, read_tagged
    from .texts import read_lines, read_texts
else:  # a task on texts in memory never waits for them
    __getattr__ = importing_on_use(__name__, {x: m for m, names in _NAMES.items() for x in names})

__all__ = [
    "LOG", "Choices", "Data", "Labelled", "Paired", "Question", "ReadOptions", "Scored", "Span",
    "Tagged", "read_choices", "read_labelled", "read_lines", "read_paired", "read_questions",
    "read_scored", "read_tagged", "read_texts",
]  # fmt: skip
