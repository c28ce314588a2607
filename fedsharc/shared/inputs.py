"""Whether the user's files are tables or captures, and the dataset that they make."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedsharc.core.deferred import pd
from fedsharc.core.errors import InputError
from fedsharc.core.parallel import map_in_order
from fedsharc.core.progress import Progress
from fedsharc.data.dataset import Dataset
from fedsharc.data.input_files import holds_tables
from fedsharc.data.loader import read_dataset
from fedsharc.data.options import DataOptions
from fedsharc.data.readers.sources import find_sources
from fedsharc.data.readers.typed_tables import FrameTable
from fedsharc.data.split import TEST_SHARE
from fedsharc.data.train_test import Frames, read_train_and_test
from fedsharc.packets.capture import Capture, captures_in, is_labelled_log
from fedsharc.packets.injection.private_rows import private_rows
from fedsharc.packets.injection.training_rows import training_rows
from fedsharc.packets.time_ranges import read_time_ranges

NO_PRIVATE_FORM = "in a table of device rows, what one device adds is not bounded. Give the captures"
_FEW_ROWS = 300
_PRIVATE_ROWS = (
    "Each device gave one row for each day, and the attacks were laid over no real traffic. So nearly all rows are "
    "made up, and the scores say little about your network."
)


def are_captures(paths: Sequence[str], options: DataOptions) -> bool:
    """A folder that has tables beside its captures gives its tables, and so does a Zeek log with labels."""

    def is_traffic(path: Path) -> bool:
        if options.rows == "devices":
            return True
        if options.rows == "flows" or (path.is_dir() and holds_tables(path, but=options.labels)):
            return False
        return bool(found := captures_in(path)) and not any(map(is_labelled_log, found))

    kinds = {is_traffic(Path(path)): path for path in paths if Path(path).exists()}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[False]}: gives a table, but {kinds[True]} gives captures, and one run takes rows of one kind. "
            "Leave one out, or add --rows devices to read all as traffic."
        )
    return True in kinds


def files_of(paths: Sequence[str], options: DataOptions) -> list[Path]:
    """Those that the rows would come from."""
    if are_captures(paths, options):
        return Capture(list(map(Path, paths))).files
    return list(dict.fromkeys(source.file for source in find_sources(paths)))


def read_rows(
    options: DataOptions,
    data: Frames | None = None,
    test: Frames | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """The frames, where given, take the place of the paths."""
    if data is None and test is None and are_captures([*options.data, *options.test], options):
        return _read_captures(options, progress or Progress())
    if options.labels:
        raise InputError("labels: time ranges label captures, and the rows are tables. Name their column with --label.")
    if (dataset := read_train_and_test(options, data, test, progress)).layout.is_of_devices and options.is_private:
        raise InputError(f"epsilon: {NO_PRIVATE_FORM}, or drop --epsilon.")
    return dataset


def check_takes_marks(options: DataOptions) -> None:
    if not (are_captures(options.data, options) or read_rows(options).layout.is_of_devices):
        raise InputError(f"{options.data[0]}: is a table of other rows than a sensor's, so a mark cannot join them.")


def _read_captures(options: DataOptions, progress: Progress) -> Dataset:
    for name in ("label", "layout", "site_column"):
        if getattr(options, name):
            raise InputError(
                f"{name}: describes a table, and the rows are captures. Remove it; --labels takes time ranges."
            )
    ranges = read_time_ranges(Path(options.labels)) if options.labels else None
    own, given = _networks(options.data, options), _networks(options.test, options)
    if both := {file.resolve() for each in own for file in each.files} & {
        file.resolve() for each in given for file in each.files
    }:
        raise InputError(f"test: {min(both)} is among the training captures too. Give each capture once.")

    captures = [*own, *given]
    test_shares = [0 if given else options.test_share or TEST_SHARE] * len(own) + [1] * len(given)

    def rows_of(place: int) -> "pd.DataFrame":
        rows = training_rows(captures[place], ranges, test_shares[place], options.split_seed)
        progress.advance(1 / len(captures))
        return rows

    if options.is_private:
        frames, notes = private_rows(captures, test_shares, ranges, options.split_seed), [_PRIVATE_ROWS]
        options = replace(options, marks=())
    else:
        frames = list(map_in_order(rows_of, range(len(captures))))
        notes = [
            f"{Path(capture.title).name} gives only {rows} rows of real traffic, so a model learns next to nothing of "
            "that network."
            for capture, frame in zip(captures, frames, strict=True)
            if (rows := frame.attrs["real rows"]) < _FEW_ROWS
        ]
        if ranges and not ranges.used:
            raise InputError(
                f"{options.labels}: no busy row of the captures lies in a range. Check the dates, the zone and the "
                "hosts."
            )
    tables = [FrameTable(frame, capture.title) for capture, frame in zip(captures, frames, strict=True)]
    dataset = read_dataset(tables[: len(own)], tables[len(own) :], replace(options, earlier=None))
    if skipped := sum((capture.skipped for capture in captures[1:]), captures[0].skipped):
        notes.insert(0, f"Frames skipped: {'; '.join(f'{why} ({count:,})' for why, count in skipped.most_common())}.")
    return replace(dataset, notes=[*notes, *(ranges.notes() if ranges else ()), *dataset.notes], dropped={})


def _networks(names: Sequence[str], options: DataOptions) -> list[Capture]:
    """Each folder is a network, and so are the other files together, unless each file is to be a site."""
    paths = list(dict.fromkeys(map(Path, names)))
    groups = [[path] for path in paths if path.is_dir() or options.partition == "folders"]
    groups += filter(None, [[path for path in paths if [path] not in groups]])
    if options.partition == "files":
        groups = [[file] for group in groups for file in Capture(group).files]
    return [Capture(group, options.home_net, ordinary_only=True) for group in groups]
