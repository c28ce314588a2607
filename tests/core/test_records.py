import pytest

from fedsharc.privacy.accounting import Budget
from fedsharc.strategies import load_strategy


def test_a_misspelt_field_or_part_is_an_error():
    with pytest.raises(TypeError, match="Budget has no field epsilom"):
        Budget(epsilon=1, delta=0.1).replace(epsilom=2)
    with pytest.raises(ValueError, match=r"should be one of .*fedavg.*not 'fedavh'"):
        load_strategy("fedavh")


def test_a_changed_copy_does_not_inherit_what_was_derived():
    budget = Budget(epsilon=1, delta=0.1)
    assert budget.cache_key is budget.cache_key
    assert budget.replace(epsilon=2.0).cache_key == Budget(epsilon=2, delta=0.1).fingerprint() != budget.cache_key
    assert budget == Budget(epsilon=1, delta=0.1)
