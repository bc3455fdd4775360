"""Texts without answers: a corpus to pretrain on, or the inputs of a task."""

from collections.abc import Iterator

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.roles import Text, assign_text, text_of
from xlnet_ref.text.readers.rows import Columns, at_line, read_rows
from xlnet_ref.text.readers.source import PathName, Source, open_source
from xlnet_ref.text.readers.table import has_named_columns
from xlnet_ref.text.readers.tagged import conll_sentences, looks_like_conll, word_list


def read_lines(path: PathName, options: ReadOptions | None = None) -> Iterator[str]:
    """Lines without their ends, blank ones included.

    In a table or JSON Lines each text is a document: its lines are followed by a blank one.
    """
    with open_source(path, options) as source:
        if source.format == "text" or (source.format is None and not _asks_for_table(source)):
            yield from (text for _, text in source.lines)
            return
        for text in _texts(source):
            for part in [text] if isinstance(text, str) else text:
                yield from part.replace("\r\n", "\n").split("\n")
            yield ""


def read_texts(path: PathName, options: ReadOptions | None = None) -> Iterator[Text]:
    """One text or pair for each line, row or sentence. Empty texts are kept."""
    with open_source(path, options) as source:
        yield from _texts(source)


def _texts(source: Source) -> Iterator[Text]:
    def assign(columns: Columns) -> None:
        named = set(columns.plain_names) & set(" ".join(names.TEXT).split())
        if not named and source.options.text_column is None:
            columns.find("words", names.WORDS[:1], "--text-column")
        if "words" not in columns.roles:
            assign_text(columns, source.options, None)

    source.format = source.format or _format_by_content(source)
    if source.format == "text":
        yield from (text for _, text in source.lines)
    elif source.format == "conll" or (source.format == "tsv" and looks_like_conll(source)):
        for sentence in conll_sentences(source, needs_tags=False):
            yield " ".join(sentence.words)
    else:
        for line, row in read_rows(source, assign, one_column=True):
            with at_line(source, line):
                text = " ".join(word_list(row["words"])) if "words" in row else text_of(row)
            yield text


def _asks_for_table(source: Source) -> bool:
    options = source.options
    return bool(options.delimiter or options.header or options.text_column or options.pair_column)


def _format_by_content(source: Source) -> str:
    if looks_like_conll(source):
        return "conll"
    if _asks_for_table(source) or has_named_columns(source):
        return "csv" if not any("\t" in text for _, text in source.sample()) else "tsv"
    lines = [line for line in source.sample() if line[1].strip()]
    tabbed = [number for number, text in lines if "\t" in text.strip()]
    if len(tabbed) <= 0.8 * len(lines):
        return "text"
    source.warn(tabbed[0], "tabs are read as parting columns. Pass --format text if they do not.")
    return "tsv"
