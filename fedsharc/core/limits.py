"""Limits that hold across every stage."""

# A "mean" of one row is that row. Bare counts aside, no pooled statistic of fewer rows is
# sent on, reported or stored.
MIN_ROWS = 20

# Rows in a whole federation. Every reply's scale is chosen so that this many cannot overflow.
MAX_ROWS = 2**28

# Input past these is refused. The widest public table here has 88 columns, and the most labels are 40.
MAX_COLUMNS = 1000
MAX_LABELS = 128
MAX_LINE_LENGTH = 2**17  # characters
MAX_WINDOW = 100_000  # packets in a row
# A compressed file may unpack to this many bytes, or to this many times its size if that is more.
FREE_EXPANSION = 2**28
MAX_EXPANSION = 200

# Sites in a masked total.
MIN_COHORT = 3  # of two, each could subtract its own reply from the total
MAX_MASKED_SITES = 100  # the shares grow with the square

# Below this, the squared length of a row's gradient could round to zero, and the row would not be clipped.
MIN_CLIP_NORM = 0.001
