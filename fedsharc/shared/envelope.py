"""What a message carries, and its form as bytes: one safetensors file, with the JSON as one more array."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import Field

from fedsharc.core.records import Arrays, Kind, Record

# Flower moves each record of a message in one request, so few and bounded records are both quick and safe.
PIECE_BYTES = 2**22
_JSON = "$json"

# refused: by the site's policy. behind: the site lacks what earlier questions brought. lost: on the way.
# stale: the site has used the mask key that the question names.
Fault = Literal["failed", "refused", "behind", "lost", "stale"]


class Envelope(Record):
    header: dict[str, Any] = Field(default_factory=dict)
    arrays: Arrays = Field(default_factory=dict)
    terms: dict[str, Any] | None = None  # the `RunConfig`, on every message to a real site. Ledgers store the name
    masking: dict[str, Any] | None = None  # on a question whose reply is to be masked
    pool: dict[str, int] | None = None  # on a question whose reply goes in narrow rings
    held: dict[str, str] = Field(default_factory=dict)  # the digests of arrays that are left out, by name
    fault: Fault | None = None  # on a reply that holds no answer
    reason: str = ""

    @classmethod
    def of(cls, record: Record) -> Self:
        header, arrays = record.pack()
        return cls(header=header, arrays=arrays)

    def open(self, kind: type[Kind]) -> Kind:
        return kind.unpack(self.header, self.arrays)

    @property
    def size(self) -> int:
        """The bytes of the arrays."""
        return sum(array.nbytes for array in self.arrays.values())

    def to_arrays(self) -> Arrays:
        text = json.dumps({name: value for name, value in self if name != "arrays"}).encode()
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return arrays | {_JSON: np.frombuffer(text, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        rest = {name: array for name, array in arrays.items() if name != _JSON}
        return cls(**json.loads(arrays[_JSON].tobytes()), arrays=rest)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.to_arrays())

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        """Raises ValueError for anything that is not an envelope."""
        try:
            return cls.from_arrays(safetensors.numpy.load(packed))
        except (safetensors.SafetensorError, KeyError, TypeError, RecursionError) as error:
            raise ValueError("not an envelope") from error

    def to_pieces(self) -> dict[str, bytes]:
        packed = self.to_bytes()
        return {str(start): packed[start : start + PIECE_BYTES] for start in range(0, len(packed), PIECE_BYTES)}

    @classmethod
    def from_pieces(cls, pieces: Mapping[str, Any]) -> Self:
        if not all(isinstance(piece, bytes) for piece in pieces.values()):
            raise ValueError("not an envelope")
        return cls.from_bytes(b"".join(pieces[start] for start in sorted(pieces, key=int)))
