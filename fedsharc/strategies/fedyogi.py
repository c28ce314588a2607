"""FedYogi (Reddi et al., 2021, Algorithm 2): FedAdam, with a variance that changes by bounded steps."""

from functools import partial

import numpy as np

from fedsharc.strategies import Strategy
from fedsharc.strategies.fedadam import adaptive_step

strategy = Strategy(step=partial(adaptive_step, lambda variance, square: square * np.sign(variance - square)))
defaults = {"server_learning_rate": 0.01}
