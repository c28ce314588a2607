"""What to read, as plain values."""

from dataclasses import dataclass

from fedsharc.data.layouts.layout import Layout, Task

DATAFRAME = "<DataFrame>"  # stands in the settings for rows that were passed in memory


@dataclass(frozen=True)
class DataOptions:
    """Which rows to read, and how to label and split them. Each field means what the setting of that name does."""

    data: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    test_share: float = 0.0
    label: str = ""
    layout: str = ""
    keep_artefacts: bool = False
    site_column: str = ""
    task: Task = "category"
    split_seed: int = 0
    leave_out: tuple[str, ...] = ()
    shared_columns: bool = False
    rows: str = "auto"
    labels: str = ""
    home_net: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # at a real site: files of marked incidents, whose rows join the training rows
    is_private: bool = False
    partition: str = "iid"
    earlier: Layout | None = None  # in an update: the earlier model's layout, which holds unless `layout` names another
