from dataclasses import replace

import pytest

from fedsharc.client.handlers import handler_for
from fedsharc.core.errors import InputError, RunError
from fedsharc.shared.messages import all_questions
from fedsharc.shared.messages.deployment import Headcount
from fedsharc.shared.messages.question import Inquiry
from fedsharc.shared.messages.survey import Census
from tests.federations import federate, sites_of


def test_the_odd_site_out_is_refused_with_its_differences(traffic):
    first, *others = sites_of(traffic, sites=3)
    odd = replace(first, columns=(*first.columns[2:], "Extra"))
    with pytest.raises(InputError) as refusal:
        federate([odd, *others]).greet()
    expected = "site-1: unlike site-2, it lacks the columns Header_Length, Protocol Type; has the columns Extra."
    assert str(refusal.value).splitlines()[0] == expected


def test_a_negative_count_is_rejected(traffic):
    def tamper(index, arrays):
        if index == 1 and arrays:
            arrays["rows"][0, 0] = -1

    federation = federate(sites_of(traffic), tamper)
    federation.greet()
    with pytest.raises(RunError, match="site-2: 'rows' is not finite or is out of bounds"):
        federation.total(Census(classes=8, columns=33))


def test_exchanges_and_bytes_are_counted(traffic):
    federation = federate(sites_of(traffic))
    federation.greet()
    federation.total(Census(classes=8, columns=33))
    assert federation.history.exchanges == 2
    assert list(federation.history.bytes_sent.values()) == [8 * (3 * 8 + 8 + 33 * 33)] * 2


def test_every_question_about_rows_has_a_handler_and_a_message_type_of_its_own():
    about_rows = [kind for kind in all_questions() if not issubclass(kind, Inquiry | Headcount)]
    assert len(about_rows) > 20 and all(map(handler_for, about_rows))
    assert len({question.message_type for question in all_questions()}) == len(all_questions())
