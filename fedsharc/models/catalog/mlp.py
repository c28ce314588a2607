"""The network's skip connection and dense layer alone."""

from fedsharc.models.neural.network import network_spec

model = network_spec("two-layer MLP", channels=(), gate=False, gru=0, direct=128)
