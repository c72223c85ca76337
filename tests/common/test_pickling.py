"""Pipelines can be pickled and deep-copied, as multiprocessing requires."""

import copy
import pickle

import pytest

TEXTS = ["Fly from Oslo to Rome.", "Make it dark.", "Will it rain in <EOS> [SEP] </s>?"]
FRAMES = ["[flight; from: Oslo; to: Rome;]", "[lights; state: off;]", "[weather; city: <EOS>;]"]


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("make_copy", [copy_by_pickling, copy.deepcopy])
def test_copy_of_used_pipeline_returns_the_same_predictions(nlu, nlg, make_copy):
    for original, inputs in ((nlu, TEXTS), (nlg, FRAMES)):
        expected = original(inputs)
        duplicate = make_copy(original)
        assert duplicate.model is not original.model
        assert duplicate(inputs) == expected
