"""A run's rows as a real site has opened them, kept on its disk, so that its next process needs no reader."""

from pathlib import Path

import numpy as np

from fedsharc.client import stores
from fedsharc.core.atomic import FolderStore
from fedsharc.core.records import Arrays, Record
from fedsharc.data.split import PARTS, Cap, Rows, Split
from fedsharc.shared.messages.question import SiteInfo

_SLOT = "kept-rows"
_MAX_BYTES = 2**26  # beside more rows, the readers' own memory hardly counts


class _Kept(Record):
    key: str
    info: SiteInfo
    parts: tuple[Arrays, ...]
    keep_rates: np.ndarray
    split_seed: int
    set_aside: np.ndarray


def keep_rows(folder: Path, key: str, info: SiteInfo, split: Split) -> bool:
    """Returns whether they were few enough."""
    if sum(split[part].values.nbytes for part in PARTS) > _MAX_BYTES or not split.cap:
        return False
    about = {"keep_rates": split.cap.keep_rates, "split_seed": split.cap.seed, "set_aside": split.set_aside}
    stores.save(
        FolderStore(folder), _SLOT, _Kept(key=key, info=info, parts=[vars(split[part]) for part in PARTS], **about)
    )
    return True


def kept_rows(folder: Path, key: str) -> tuple[SiteInfo, Split] | None:
    if not (kept := stores.load(FolderStore(folder), _SLOT, _Kept)) or kept.key != key:
        return None
    train, validation, test = (Rows(**part) for part in kept.parts)
    return kept.info, Split(train, validation, test, Cap(kept.keep_rates, kept.split_seed), kept.set_aside)


def forget_rows(folder: Path) -> None:
    (folder / f"{_SLOT}.safetensors").unlink(missing_ok=True)
