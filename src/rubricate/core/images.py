"""Images, and the marks that stand for them in the text that a judge is given."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from rubricate.core.errors import InputError, JudgmentError
from rubricate.core.forking import ProcessLock

MARK_START = "[image:"
_MARK = re.compile(r"\[image:([0-9a-f]{24})\]")


@dataclass(frozen=True)
class Image:
    """A picture, known by a digest of its bytes. `encoded` is their base64, perhaps still within its data URL.

    One that is not at hand has a `fault` that says why, and the `source` that was named for it, if any.
    With `is_outage`, the fault is the network's and not the row's.
    """

    digest: str
    media_type: str = field(default="", compare=False, repr=False)
    encoded: str = field(default="", compare=False, repr=False)
    source: str = field(default="", compare=False, repr=False)
    fault: str = field(default="", compare=False, repr=False)
    is_outage: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def of(cls, content: bytes, media_type: str, encoded: str = "") -> "Image":
        """Returns the image with these bytes.

        A caller that has the base64 passes it as `encoded`, so that a step's images are not held twice.
        """
        return _shared_image(_digest(content), media_type, encoded or base64.b64encode(content).decode())

    @classmethod
    def absent(cls, source: str, fault: str, is_outage: bool = False) -> "Image":
        """Returns a stand-in for an image that could not be had, with the reason as its `fault`."""
        return cls(_digest(source.encode(errors="replace")), source=source, fault=fault, is_outage=is_outage)

    @property
    def url(self) -> str:
        """The image as a data URL or, if it is not at hand, its source."""
        if self.fault:
            return self.source
        return self.encoded if self.encoded.startswith("data:") else f"data:{self.media_type};base64,{self.encoded}"

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.encoded.rpartition(",")[2])

    @property
    def mark(self) -> str:
        """The text that stands for the image in a question, which is thus fitted, cached and compared as plain text."""
        if self.fault:
            raise InputError(self.fault)
        return f"{MARK_START}{self.digest}]"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.fault:
            return Image, (self.digest, "", "", self.source, self.fault, self.is_outage)
        return _shared_image, (self.digest, self.media_type, self.encoded)


_at_hand: WeakValueDictionary[str, Image] = WeakValueDictionary()
_lock = ProcessLock()


def _shared_image(digest: str, media_type: str, encoded: str) -> Image:
    """Returns the one object for this picture, which a mark can find for as long as any rollout holds it."""
    with _lock:
        return _at_hand.setdefault(digest, Image(digest, media_type, encoded))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def at_hand(digest: str) -> Image | None:
    """Returns the image with this digest, if anything in the process still holds it."""
    return _at_hand.get(digest)


def marks_in(text: str) -> list[str]:
    """Returns the marks of images in a text, in order."""
    return [match[0] for match in _MARK.finditer(text)]


def pieces_of(text: str) -> list[str | Image]:
    """Returns the stretches of text in a question to the judge, with an image in place of each `[image:DIGEST]`."""
    pieces: list[str | Image] = []
    # The split gives text and digests by turns, beginning with text.
    for index, piece in enumerate(_MARK.split(text)):
        if index % 2 == 0:
            if piece:
                pieces.append(piece)
        elif image := at_hand(piece):
            pieces.append(image)
        else:
            raise JudgmentError("an image was let go of before it had been judged")
    return pieces


def has_marks(text: str) -> bool:
    """Returns whether the text holds the mark of an image."""
    return MARK_START in text and bool(_MARK.search(text))
