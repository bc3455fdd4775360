"""Bytes to numbered lines of text. A stream is read once, so that it may be a pipe."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from ...errors import option_name
from .values import BadFileError

Line = tuple[int, str]

CHUNK = 2**16  # bytes
_MARK = "xlnet_ref.mark"
# A byte that does not fit becomes a lone surrogate, which makes its row a bad one.
codecs.register_error(_MARK, lambda error: ("\udcff", getattr(error, "end", 0)))


class TextDecoder:
    def __init__(self, read: Callable[[int], bytes], encoding: str | None) -> None:
        self.encoding, self._read = encoding, read

    def pieces(self, head: bytes) -> Iterator[str]:
        """The stream's text, of which `head` has been read already."""
        chunks, line = chain([head], iter(lambda: self._read(CHUNK), b"")), 1
        for chunk in chunks:
            if self.encoding or not chunk.isascii():
                break
            line += chunk.count(b"\n")
            yield chunk.decode()
        else:
            return
        advice = f"Name its encoding with {option_name('encoding')}, or save it as UTF-8."
        if not self.encoding:
            chunk = self._completed(chunk)
            self.encoding = _encoding_of(chunk)
        if not self.encoding:
            line += chunk.decode("ascii", "replace").partition("\ufffd")[0].count("\n")
            raise BadFileError(f"cannot tell how the file is encoded. {advice}", line)
        try:
            yield from codecs.iterdecode(chain([chunk], chunks), self.encoding, _MARK)
        except UnicodeError:
            raise BadFileError(f"the file is not {self.encoding}. {advice}", line) from None

    def _completed(self, chunk: bytes) -> bytes:
        """Read on to the end of a character, as half of one fits no encoding."""
        unit = 4 if b"\xff\xfe" in chunk[:4] or b"\xfe\xff" in chunk[:4] else 1
        whole = bytearray(chunk)
        for _ in range(16 * CHUNK):
            if (len(whole) % unit == 0 and whole[-unit:].isascii()) or not (byte := self._read(1)):
                break
            whole += byte
        return bytes(whole)


def _encoding_of(chunk: bytes) -> str | None:
    # Valid UTF-8 is not put to the vote: with a few € or →, it often loses to Windows-1252.
    if chunk.decode(errors="ignore").encode() == chunk:
        return "utf-8"
    from charset_normalizer import from_bytes

    match = from_bytes(chunk, cp_isolation=["utf_16", "utf_32", "cp1252"]).best()
    return match.encoding.replace("_", "-") if match else None


def numbered_lines(pieces: Iterable[str], limit: int) -> Iterator[Line]:
    """A lone carriage return is text, except in a file whose lines end so from the start."""
    number, rest, newlines = 1, "", None
    for piece in pieces:
        if number == 1 and not newlines and _has_mac_lines(rest[-1:] + piece):
            newlines, rest, piece = io.IncrementalNewlineDecoder(None, True), "", rest + piece
        *lines, last = (newlines.decode(piece) if newlines else piece).split("\n")
        for line in lines:  # files joined with `cat` have a byte-order mark further down too
            yield number, (rest + line).rstrip("\r").lstrip("\ufeff")
            number, rest = number + 1, ""
        rest += last
        if len(rest) > limit:
            raise BadFileError(f"the line is over {limit:,} characters. Split it.", number)
    if rest := rest.lstrip("\ufeff").removesuffix("\x1a"):  # DOS closes a file with Ctrl-Z
        yield number, rest.rstrip("\r")


def _has_mac_lines(start: str) -> bool:
    first, newline, _ = start.partition("\n")
    is_repeated = start.count("\r") - start.count("\r\n") > 1
    return "\r" in first.rstrip("\r") and (is_repeated or not newline)
