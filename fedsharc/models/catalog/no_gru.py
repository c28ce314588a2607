"""The network without its GRU."""

from fedsharc.models.neural.network import network_spec

model = network_spec("CNN with a gate", gru=0)
