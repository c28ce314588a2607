"""How many packets a row of the 39 columns summarises. Rows of different rules look alike, and must not be mixed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import PACKET_LAYOUT, WINDOW, Layout, load_layout

BY_LABEL = 0  # the publishers' rule: SHORT packets, or LONG for the FLOODS
SHORT, LONG = 10, 100
FLOODS = ("DDoS", "DoS", "Mirai")


def comes_from_packets(layout: Layout) -> bool:
    computable = set(load_layout(PACKET_LAYOUT).columns)
    return set(layout.columns) <= computable and len(layout.columns) > len(computable) / 3


def rules_in(column: pa.Array) -> set[int]:
    """Of the rows whose `window_size` this is. An empty cell is a published row that was pasted in."""
    sizes = np.nan_to_num(column.to_numpy(zero_copy_only=False), nan=BY_LABEL, posinf=BY_LABEL)
    return set(np.unique(sizes.clip(0, 2**31)).astype(int).tolist())


def describe_rule(rule: int) -> str:
    return f"windows of {rule} packets" if rule else f"the publishers' windows ({SHORT} or {LONG} packets, by label)"


def with_one_rule(layout: Layout, rules: Mapping[int, str]) -> Layout:
    """`rules` names a table for each rule that the rows have."""
    if len(rules) > 1:
        found = "; ".join(f"{title} has {describe_rule(rule)}" for rule, title in rules.items())
        raise InputError(
            f"{WINDOW}: {found}. A model would learn the window size in place of the attack. Make all rows with "
            "one `fedsharc features --window`, from the publishers' captures too."
        )
    if not (window := next(iter(rules), layout.window)):
        return layout
    return layout.replace(
        window=window,
        artefacts=dict.fromkeys(layout.artefacts, "follows from other columns when all windows have one size"),
        caveat="Neighbouring windows share connections, so a random split flatters the scores. "
        "Give other captures as --test.",
    )
