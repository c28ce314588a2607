"""Limits that hold across every stage."""

# A "mean" of one row is that row. Bare counts aside, no pooled statistic of fewer rows is
# sent on, reported or stored.
FEWEST_ROWS = 20

# Rows in a whole federation. Every reply's scale is chosen so that this many cannot overflow.
MOST_ROWS = 2**28
