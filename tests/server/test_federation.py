from dataclasses import replace

import pytest

from fedsharc.client import answers
from fedsharc.shared import messages
from fedsharc.shared.errors import InputError
from tests.federations import federate, sites_of


def test_sites_with_other_columns_are_refused(traffic):
    first, second = sites_of(traffic)
    with pytest.raises(InputError, match="site-2: has the columns"):
        federate([first, replace(second, columns=second.columns[::-1])]).greet()


def test_exchanges_and_bytes_are_counted(traffic):
    federation = federate(sites_of(traffic))
    federation.greet()
    federation.total(messages.Census(classes=8, columns=33))
    assert federation.exchanges == 2
    assert list(federation.bytes_sent.values()) == [8 * (3 * 8 + 8 + 33 * 33)] * 2


def test_a_site_answers_exactly_the_listed_questions():
    assert set(answers._ANSWERS) == set(messages.QUESTIONS)
    assert len({question.message_type for question in messages.QUESTIONS}) == len(messages.QUESTIONS)
