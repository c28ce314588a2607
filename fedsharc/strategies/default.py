"""The default recipe: momentum on the mean update, with all the recipe's other parts on."""

from fedsharc.strategies import Strategy

strategy = Strategy()
