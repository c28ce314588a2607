"""Logit adjustment: each site adds the log of its class shares to its logits while it trains."""

from fedsharc.strategies import Strategy

strategy = Strategy()
defaults = {"logit_adjustment": 1.0}
