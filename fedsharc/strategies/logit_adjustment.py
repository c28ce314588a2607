"""Logit adjustment: each site adds the log of its class shares to its logits while it trains."""

from fedsharc.shared.recipes import PARTS_OFF
from fedsharc.strategies import Strategy

strategy = Strategy()
defaults = PARTS_OFF | {"logit_adjustment": 1.0}
