"""The table of the kinds of frame, which both ends of the wire go by."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Values(NamedTuple):
    dtypes: tuple[str, ...]  # the first is the one that the server computes in
    remedy: str  # for any other


KINDS = {
    "field": Values(
        ("complex64", "complex128", "float16"),
        "Send amplitude * exp(1j * phase); a real array is a picture or a phase.",
    ),
    "image": Values(("float32", "float64", "uint8", "uint16"), "Send sRGB as uint8, uint16, or floats from 0 to 1."),
    "phase": Values(("float32", "float64"), "Send radians as floats; grey levels are the kind 'levels'."),
    "levels": Values(
        ("uint8", "uint16"), "Convert to uint8, or uint16 for a 10-bit panel; radians are the kind 'phase'."
    ),
    "spots": Values(("float64", "float32"), "Send a row of floats for each spot."),
}

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[*KINDS]
