import pytest

from fedsharc.privacy.accounting import Budget
from fedsharc.strategies import load_strategy


def test_a_misspelt_field_or_part_is_an_error():
    with pytest.raises(TypeError, match="Budget has no field epsilom"):
        Budget(epsilon=1, delta=0.1).replace(epsilom=2)
    with pytest.raises(ValueError, match=r"should be one of .*fedavg.*not 'fedavh'"):
        load_strategy("fedavh")
