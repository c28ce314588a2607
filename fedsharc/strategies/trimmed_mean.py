"""The coordinate-wise mean, without `distrusted_share` of the updates at either end."""

from scipy.stats import trim_mean

from fedsharc.strategies import Strategy

strategy = Strategy(combine=lambda updates, rows, settings: trim_mean(updates, settings.distrusted_share, axis=0))
