"""The CNN-Attention-GRU of AutoSHARC."""

from fedsharc.models.neural.network import network_spec

model = network_spec("CNN-Attention-GRU")
