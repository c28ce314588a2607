"""The network without its gate and its GRU."""

from fedsharc.models.neural.network import network_spec

model = network_spec("plain CNN", gate=False, gru=0)
