"""The coordinate-wise median of the updates."""

import numpy as np

from fedsharc.strategies import Strategy

strategy = Strategy(combine=lambda updates, rows, settings: np.median(updates, axis=0))
