"""Every model family must pass the tests in this directory."""

import pytest
from transformers import pipeline

from tests.gru_utils import GRU_VARIANTS, make_gru_trainer
from tests.testing_utils import make_causal_trainer

# The research variants of the GRU pair take the longest to train.
SLOW_FAMILIES = [pytest.param(name, marks=pytest.mark.slow) for name in GRU_VARIANTS if name != "tagger"]


@pytest.fixture(scope="session", params=["causal", "tagged", "tagger", *SLOW_FAMILIES])
def family(request):
    return request.param


@pytest.fixture(scope="session")
def checkpoint_dir(family, get_checkpoint):
    return get_checkpoint(family)


@pytest.fixture(scope="session")
def nlu(checkpoint_dir):
    return pipeline("dual-nlu", model=checkpoint_dir)


@pytest.fixture(scope="session")
def nlg(checkpoint_dir):
    return pipeline("dual-nlg", model=checkpoint_dir)


@pytest.fixture(scope="session")
def make_family_trainer(family, get_base_model, encoder_dir):
    """Return a function that builds a trainer for a new model of the family, or for `model` if it is passed."""

    def make_trainer(output_directory, rows, model=None, **settings):
        if family in GRU_VARIANTS:
            return make_gru_trainer(output_directory, rows, model=model, **GRU_VARIANTS[family] | settings)
        tagger = None
        if model is None:
            model = get_base_model()
            if family == "tagged" and settings.get("tasks") != ["nlg"]:
                tagger = encoder_dir
        return make_causal_trainer(model, output_directory, rows, tagger=tagger, **settings)

    return make_trainer
