"""Limits that hold across every stage."""

# A "mean" of one row is that row. Bare counts aside, no pooled statistic of fewer rows is
# sent on, reported or stored.
FEWEST_ROWS = 20

# Rows in a whole federation. Every reply's scale is chosen so that this many cannot overflow.
MOST_ROWS = 2**28

# Input past these is refused. The widest public table here has 88 columns, and the most labels are 40.
MOST_COLUMNS = 1000
MOST_LABELS = 128
LONGEST_LINE = 2**17  # characters
LARGEST_WINDOW = 100_000  # packets in a row
# A compressed file may unpack to this many bytes, or to this many times its size if that is more.
FREE_EXPANSION = 2**28
MOST_EXPANSION = 200

# Sites in a masked total.
SMALLEST_COHORT = 3  # of two, each could subtract its own reply from the total
MOST_MASKED_SITES = 100  # the shares grow with the square

# Below this, the squared length of a row's gradient could round to zero, and the row would not be clipped.
LEAST_CLIP_NORM = 0.001
