"""From bytes to numbered lines, whatever the encoding and the line ends."""

import codecs
import re
from collections.abc import Iterable, Iterator

from xlnet_ref.errors import XLNetError, warn

Line = tuple[int, str]

SURROGATE = re.compile("[\ud800-\udfff]")
# Western words hold an accent or two. A run of them is another script in another code page.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{2}(?<![\x80-\xa0]{2})[\xa1-\xff]{3}")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NAME_IT = "Name its encoding with --encoding, or save it as UTF-8."


def problem(name: str, line: int, message: str) -> XLNetError:
    return XLNetError(f"{name}, line {line}: {message}")


def declared_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's pattern of zeros, gives away."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(1, len(head) / 8, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode_lines(
    name: str, chunks: Iterable[bytes], encoding: str | None, limit: int
) -> Iterator[Line]:
    lines = _split(name, _decode(name, chunks, encoding or "utf-8"), limit)
    return _checked(name, lines, encoding) if encoding else _utf8_or_windows(name, lines)


def _decode(name: str, chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    # Bad bytes become surrogates, so that they can be reported with their line.
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    try:
        for chunk in chunks:
            yield decoder.decode(chunk)
        yield decoder.decode(b"", True)
    except UnicodeError:
        raise XLNetError(f"{name} is cut short or is not {encoding}. {_NAME_IT}") from None


def _split(name: str, pieces: Iterable[str], limit: int) -> Iterator[Line]:
    """Only line feeds end a line, or carriage returns in a file that starts with those alone."""
    number, length, end = 1, 0, ""
    begun: list[str] = []
    for piece in pieces:
        if not end and "\n" in piece:
            end = "\n"
        elif not end and "\r" in piece.rstrip("\r"):
            end = "\r"
        for index, part in enumerate(piece.split(end or "\n")):
            if index:
                yield number, _trimmed(begun)
                number, length, begun = number + 1, 0, []
            begun.append(part)
            length += len(part)
            if length > limit:
                raise problem(
                    name, number, f"the line is over the limit of {limit:,} characters. Split it."
                )
    if "".join(begun).strip("\ufeff\x1a"):
        yield number, _trimmed(begun).removesuffix("\x1a")  # DOS tools close a file with Ctrl-Z


def _trimmed(parts: list[str]) -> str:
    # Files joined with `cat` carry a byte-order mark on later lines too.
    return "".join(parts).rstrip("\r").lstrip("\ufeff")


def _checked(name: str, lines: Iterable[Line], encoding: str) -> Iterator[Line]:
    for number, text in lines:
        if not text.isascii() and SURROGATE.search(text):
            raise problem(name, number, f"the line is not valid {encoding}. {_NAME_IT}")
        yield number, text


def _utf8_or_windows(name: str, lines: Iterable[Line]) -> Iterator[Line]:
    """The first line that is not ASCII decides, so that a stream need not be read twice."""
    is_windows: bool | None = None
    for number, text in lines:
        if not text.isascii():
            invalid = bool(SURROGATE.search(text))
            if is_windows not in (None, invalid):
                raise problem(name, number, f"the file mixes UTF-8 and other bytes. {_NAME_IT}")
            if invalid:
                text = _as_windows(name, number, text.encode("utf-8", "surrogateescape"))
                if is_windows is None:
                    warn(
                        f"{name}, line {number}: not UTF-8, so the file is read as Windows-1252. "
                        "Pass --encoding if it is something else."
                    )
            is_windows = invalid
        yield number, text


def _as_windows(name: str, number: int, raw: bytes) -> str:
    text = raw.decode("cp1252", "replace")
    if "\ufffd" in text or "\0" in text or _OTHER_SCRIPT.search(raw):
        raise problem(name, number, f"the file is neither UTF-8 nor Windows-1252. {_NAME_IT}")
    return text
