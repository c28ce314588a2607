"""FedAvgM (Hsu et al., 2019): momentum on the mean update."""

from fedsharc.strategies import Strategy

strategy = Strategy()
defaults = {"server_momentum": 0.9}
