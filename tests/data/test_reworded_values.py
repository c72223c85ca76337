"""Training on an open slot whose value is absent from some of the texts."""

import itertools
import random

import pytest

from dualft.data import load_data

FIRST_NAMES = ["Ida", "Zoe", "Max", "Eva", "Tom", "Liv", "Ben", "Amy", "Kai", "Joy"]
LAST_NAMES = ["Ince", "Quinn", "Berg", "Diaz", "Fox", "Gray", "Hale", "Kent", "Lund", "Moss", "Nash"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["causal", "gru"])
def test_parser_copies_unseen_values_after_training_with_reworded_values(get_base_model, tmp_path, family):
    from transformers import pipeline

    from tests.gru_utils import train_gru_model
    from tests.testing_utils import compute_frame_accuracy, train_causal_model

    names = [" ".join(pair) for pair in itertools.product(FIRST_NAMES, LAST_NAMES)]
    random.Random(0).shuffle(names)
    records = []
    for index, name in enumerate(names):
        recipient = "my landlord" if index < 11 else name
        records.append({"text": f"send money to {recipient}", "frame": f"[pay; payee: {name};]"})
    rows = load_data(records).rows
    if family == "causal":
        train_causal_model(get_base_model(), tmp_path, rows[:100], num_train_epochs=20)
    else:
        train_gru_model(tmp_path, rows[:100], num_train_epochs=10)
    nlu = pipeline("dual-nlu", model=tmp_path)

    assert compute_frame_accuracy(nlu, rows[100:]) >= 0.9
    reworded_text = rows[0].text
    assert all(slot["value"] in reworded_text for slot in nlu(reworded_text)["slots"])
