"""What a study keeps of each trial: the shape of `outcome.json`."""

from typing import Literal

from fedsharc.shared.records import Record


class Tested(Record):
    """One model on all the test rows."""

    confusion: list[list[int]]  # [true, predicted], over the outcome's classes
    membership_auc: float | None = None
    rounds_kept: int | None = None  # of the first training
    exchanges: int | None = None
    bytes_sent: int | None = None
    bytes_received: int | None = None
    # For a site that trained alone:
    site: str = ""
    training_rows: list[int] | None = None
    trained: bool = True  # False: it had too little to train on, and names its commonest class


class Outcome(Record):
    format: Literal[1] = 1
    classes: tuple[str, ...]
    benign: str
    synthetic: bool
    tested: list[Tested]
    seconds: float
