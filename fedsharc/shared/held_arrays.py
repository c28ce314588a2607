"""An array that the sites have just been sent goes by its digest. A site that has lost it gets the whole question."""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Collection
from threading import Lock

import numpy as np

from fedsharc.core.records import derived
from fedsharc.shared.envelope import Envelope

_SMALLEST, _LARGEST_QUESTION = 1024, 2**21  # in bytes
_QUESTIONS = 4  # that a site is counted on to remember


@derived
def _digests(envelope: Envelope) -> dict[str, str]:
    return {
        name: hashlib.sha256(f"{array.dtype.str} {array.shape}".encode() + array.tobytes()).hexdigest()[:32]
        for name, array in (envelope.arrays.items() if envelope.size <= _LARGEST_QUESTION else ())
        if array.nbytes >= _SMALLEST
    }


class SentArrays:
    """The coordinator's side."""

    def __init__(self) -> None:
        self._recent = deque[tuple[set[str], set[str]]](maxlen=_QUESTIONS)

    def note(self, envelope: Envelope, sites: Collection[str]) -> None:
        self._recent.append((set(sites), set(_digests(envelope).values())))

    def shortened(self, envelope: Envelope, sites: Collection[str]) -> Envelope:
        known = set[str]().union(*(digests for holders, digests in self._recent if holders.issuperset(sites)))
        held = {name: digest for name, digest in _digests(envelope).items() if digest in known}
        return envelope.replace(
            arrays={name: each for name, each in envelope.arrays.items() if name not in held}, held=held
        )


class HeldArrays:
    """A site's side. The simulated sites of a process share one."""

    def __init__(self) -> None:
        self._arrays, self._bytes, self._lock = OrderedDict[str, np.ndarray](), 0, Lock()

    def completed(self, envelope: Envelope) -> Envelope | None:
        """None if one of its arrays is not here."""
        arrived = {digest: envelope.arrays[name] for name, digest in _digests(envelope).items()}
        with self._lock:
            if not all(digest in self._arrays for digest in envelope.held.values()):
                return None
            held = {name: self._arrays[digest].copy() for name, digest in envelope.held.items()}
            for digest in (*arrived, *envelope.held.values()):
                if digest not in self._arrays:
                    self._arrays[digest] = arrived[digest].copy()
                    self._bytes += arrived[digest].nbytes
                self._arrays.move_to_end(digest)
            while self._bytes > _QUESTIONS * _LARGEST_QUESTION:
                self._bytes -= self._arrays.popitem(last=False)[1].nbytes
        return envelope.replace(arrays=envelope.arrays | held, held={})
