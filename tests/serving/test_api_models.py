"""Request validation, without a server."""

import tracemalloc

import pytest

from dualft.errors import InputError
from dualft.serving.api_models import GenerateRequest, ParseRequest, RasaParseRequest
from dualft.serving.limits import MAX_ITEM_COUNT


@pytest.mark.parametrize("request_class", [ParseRequest, GenerateRequest, RasaParseRequest])
@pytest.mark.parametrize("item_count", [MAX_ITEM_COUNT, 100_000])
def test_invalid_items_are_rejected_in_bounded_memory(request_class, item_count):
    items = [1] * item_count
    content = dict.fromkeys(request_class.model_fields, items)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            request_class.from_content(content)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 200_000


def test_list_at_the_item_limit_is_accepted():
    texts = ["a"] * MAX_ITEM_COUNT
    assert ParseRequest.from_content(texts).get_inputs() == texts
