"""The network without its attention gate."""

from fedsharc.models.neural.network import network_spec

model = network_spec("CNN-GRU", gate=False)
