"""FedAvgM (Hsu et al., 2019): momentum on the mean update."""

from fedsharc.shared.recipes import PARTS_OFF
from fedsharc.strategies import Strategy

strategy = Strategy()
defaults = PARTS_OFF | {"server_momentum": 0.9}
