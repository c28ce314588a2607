"""FedAvg (McMahan et al., 2017): the mean of the updates, weighted by rows."""

from fedsharc.strategies import Strategy

strategy = Strategy()
