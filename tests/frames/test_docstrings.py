import doctest

import pytest

from dualft.frames import frame, row, schema, spans, value_matching
from dualft.metrics import nlg, nlu


@pytest.mark.parametrize(
    "module", [frame, row, schema, spans, value_matching, nlg, nlu], ids=lambda module: module.__name__
)
def test_docstring_examples_match_actual_output(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0
