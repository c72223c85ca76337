"""The four GRU models against reference implementations of their equations, and their behavior after training."""

from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import AutoTokenizer, pipeline

from dualft import Frame, load_data, load_model
from dualft.frames.spans import find_unit_spans
from dualft.inference.builders import build_nlu_inference
from dualft.inference.options import InferenceOptions
from dualft.models.gru import AttentionGenerator, GruConfig, GruPair, MultiLabelParser, Tagger, VectorGenerator
from dualft.models.gru.modeling_base import BidirectionalGru
from dualft.models.tokenization_subword import BOS_TOKEN_ID, EOS_TOKEN_ID
from dualft.protocols import SearchOptions
from tests.gru_utils import GRU_VARIANTS, make_gru_trainer, train_gru_model
from tests.testing_utils import make_toy_rows

ROWS = load_data(make_toy_rows(10)).rows
# The tag ids of a model with one span label.
OUTSIDE_TAG, START_TAG, BEGIN_TAG, INSIDE_TAG = range(4)
TEXT_FRAGMENTS = [*"aB1 .:'北😀é", "Fly", "to", "Oslo", "<s>", "</s>"]


def make_tiny_pair(pair_type, **config_fields):
    torch.manual_seed(0)
    choices = [["on: yes", "on: no"], ["up:"]] if pair_type == "tagger" else [["on: yes"], ["on: no"], ["at: a"]]
    config = GruConfig(
        pair=pair_type,
        intents=["x", "y"],
        choices=choices,
        span_labels=["at"],
        label_parts=["at", "on", "up"],
        pieces=["▁a", "▁b", "▁", "a", "b"],
        embedding_size=4,
        hidden_size=8,
        **config_fields,
    )
    return GruPair(config).eval()


def make_row_with_offsets(text, intent, slots):
    located_slots = []
    for slot in slots:
        start = text.index(slot["value"])
        located_slots.append(slot | {"start": start, "end": start + len(slot["value"])})
    return {"text": text, "intent": intent, "slots": located_slots}


@pytest.fixture(scope="module")
def vocabulary_and_saved_tokenizer(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("pair")
    trainer = make_gru_trainer(output_directory, ROWS)
    trainer.save_model()
    return trainer.model.vocabulary, AutoTokenizer.from_pretrained(output_directory)


def test_bidirectional_gru_matches_torch_on_packed_sequences():
    layer = BidirectionalGru(3, 10)
    reference = torch.nn.GRU(3, 5, batch_first=True, bidirectional=True)
    backward_weights = {f"{name}_reverse": weight for name, weight in layer.backward_gru.state_dict().items()}
    reference.load_state_dict(layer.forward_gru.state_dict() | backward_weights)
    inputs = torch.randn(3, 4, 3)
    lengths = torch.tensor([4, 2, 1])
    packed_states, final_states = reference(pack_padded_sequence(inputs, lengths, batch_first=True))
    expected_states, _ = pad_packed_sequence(packed_states, batch_first=True)

    states = layer(inputs, lengths)
    mask = torch.arange(4) < lengths[:, None]
    torch.testing.assert_close(states[mask], expected_states[mask])
    torch.testing.assert_close(layer.get_final_states(states, lengths), torch.cat([*final_states], dim=1))


def test_multilabel_parser_score_is_the_negative_binary_cross_entropy():
    model = make_tiny_pair("multilabel").nlu
    input_ids = torch.tensor([[*model.vocabulary.encode_sentence("a b"), EOS_TOKEN_ID]])
    states = model.encoder(model.embedding(input_ids), torch.tensor([3]))[0]
    logits = model.frame_classifier.linear(torch.cat([states[-1, :4], states[0, 4:]]))
    slot_loss = binary_cross_entropy_with_logits(logits[2:], torch.tensor([0.0, 1, 1]), reduction="sum")
    expected = logits[:2].log_softmax(0)[1] - slot_loss
    score = model.score([("a b", Frame.parse("[y; at: A; on: no;]"))])
    assert score.item() == pytest.approx(expected.item(), abs=1e-5)


def test_vector_generator_starts_from_the_multi_hot_frame():
    model = make_tiny_pair("multilabel").nlg
    token_ids = [BOS_TOKEN_ID, *model.vocabulary.encode_sentence("b a"), EOS_TOKEN_ID]
    initial_state = model.label_projection(torch.tensor([[0.0, 1, 1, 0, 0]]))
    states, _ = model.gru(model.embedding(torch.tensor(token_ids[:-1])), initial_state)
    expected = model.head(states).log_softmax(-1)[range(3), token_ids[1:]].sum()
    score = model.score([(Frame.parse("[y; on: yes;]"), "b a")])
    assert score.item() == pytest.approx(expected.item(), abs=1e-5)


def test_tagger_without_encoder_conditions_on_the_word_and_the_previous_tag():
    model = make_tiny_pair("tagger").nlu
    embeddings = model.unit_embedding([["▁b", "▁a", "▁b"]])[0]
    steps = [
        (START_TAG, OUTSIDE_TAG, [OUTSIDE_TAG, BEGIN_TAG]),
        (OUTSIDE_TAG, BEGIN_TAG, [OUTSIDE_TAG, BEGIN_TAG]),
        (BEGIN_TAG, INSIDE_TAG, [OUTSIDE_TAG, BEGIN_TAG, INSIDE_TAG]),
    ]
    state = torch.zeros(1, 8)
    expected = 0
    for embedding, (previous_tag, tag, allowed_tags) in zip(embeddings, steps, strict=True):
        _, state = model.gru(torch.cat([embedding, model.tag_embedding.weight[previous_tag]])[None], state)
        logits = model.head(state[0])
        expected += logits[tag] - logits[allowed_tags].logsumexp(0)
    intent_x, intent_y, on_yes, on_no, up = model.frame_classifier.linear(state[0]).exp()
    expected += (intent_x / (intent_x + intent_y) * on_no / (1 + on_yes + on_no) / (1 + up)).log()
    score = model.score([("b a b", Frame.parse("[x; on: no; at: a b;]"))])
    assert score.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("copy_values", [False, True])
def test_attention_generator_matches_the_attention_and_copy_equations(copy_values):
    model = make_tiny_pair("tagger", copy_values=copy_values).nlg
    frame = Frame.parse("[x; at: a b; at: a; up:;]")
    encoder_outputs = model.encode([frame])
    entry_states = encoder_outputs.entry_states[0]
    assert len(entry_states) == 4
    a_id, b_id = model.vocabulary.encode_sentence("a b")
    copy_ids = [a_id, b_id, a_id] if copy_values else []
    copy_previous_ids = [None, a_id, None]

    state = entry_states.mean(0)
    expected = 0
    for input_id, target_id in zip([BOS_TOKEN_ID, a_id, b_id], [a_id, b_id, EOS_TOKEN_ID], strict=True):
        embedding = model.embedding.weight[input_id]
        if input_id in copy_ids:
            is_occurrence = [copy_id == input_id for copy_id in copy_ids]
            embedding = embedding + encoder_outputs.copy_embeddings[0, is_occurrence].mean(0)
        context = (model.attention_key_projection(entry_states) @ state).softmax(0) @ entry_states
        state = model.cell(torch.cat([embedding, context]), state)
        token_weights = model.head(state).exp()
        for position, copy_id in enumerate(copy_ids):
            copy_logit = encoder_outputs.copy_keys[0, position] @ state
            if copy_previous_ids[position] == input_id:
                copy_logit = copy_logit + 1 + model.continuation_head(state)[0]
            token_weights[copy_id] += copy_logit.exp()
        expected += (token_weights[target_id] / token_weights.sum()).log()
    assert model.score([(frame, "a b")]).item() == pytest.approx(expected.item(), abs=1e-5)


def test_attention_generator_scores_a_length_bucketed_batch_like_single_rows():
    model = make_tiny_pair("tagger", copy_values=True).nlg
    values = ["a", "b a b a b", "b", "a b", "b b a a"] * 6
    pairs = [(Frame.parse(f"[x; at: {value}; up:;]"), value) for value in values]
    expected = torch.cat([model.score([pair]) for pair in pairs[:5]]).repeat(6)
    frames, texts = zip(*pairs, strict=True)
    torch.testing.assert_close(model(frames, texts).scores, expected)


@pytest.mark.parametrize("encoder_layers", [0, 2])
def test_tagger_beam_search_returns_the_most_probable_frames_in_order(encoder_layers):
    num_beams = 12
    model = make_tiny_pair("tagger", encoder_layers=encoder_layers).nlu
    span_options = ["", "at: a;", "at: b;", "at: a; at: b;", "at: a b;"]
    combinations = product("xy", span_options, ["", "on: yes;", "on: no;"], ["", "up:;"])
    frames = [Frame.parse(f"[{intent}; {' '.join(slots)}]") for intent, *slots in combinations]
    top_scores, top_indices = model.score([("a b", frame) for frame in frames]).topk(num_beams)
    with torch.no_grad():
        (candidates,) = model.search_frames(["a b"], None, SearchOptions(num_beams))
    assert [str(candidate.target) for candidate in candidates] == [str(frames[index]) for index in top_indices]
    assert [candidate.score for candidate in candidates] == pytest.approx(top_scores.tolist(), abs=1e-5)


@pytest.mark.parametrize("pair_type", ["tagger", "multilabel"])
def test_parser_subtracts_twenty_per_unreachable_slot(pair_type):
    frames = ["[x; at: a;]", "[x; at: a; at: c;]", "[x; at: a; other: b; on: maybe;]"]
    scores = make_tiny_pair(pair_type).nlu.score([("a b", Frame.parse(frame)) for frame in frames])
    assert (scores[0] - scores).tolist() == pytest.approx([0, 20, 40], abs=1e-4)


@pytest.mark.parametrize("task", ["nlu", "nlg"])
def test_decoder_without_teacher_forcing_reads_its_own_predictions_in_training(task):
    model = getattr(make_tiny_pair("tagger", teacher_forcing=0.0, usual_text=5), task)
    if task == "nlu":
        encoder_outputs = model.encode(["a b a b"], [find_unit_spans("a b a b")])
        # The transitions are masked by the target tags, which would forbid a predicted I tag.
        model.head.bias.data[INSIDE_TAG] = -50
    else:
        encoder_outputs = model.encode([Frame("x")])
    predicted_ids, states = model.decode_free_running(encoder_outputs, max_length=4, do_sample=False)
    different_ids = torch.where(predicted_ids == 0, 2, 0)
    assert not torch.allclose(model.decode_teacher_forced(encoder_outputs, different_ids), states)
    torch.testing.assert_close(model.train().decode_teacher_forced(encoder_outputs, different_ids), states)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=8).map("".join))
def test_saved_tokenizer_matches_the_model_vocabulary(vocabulary_and_saved_tokenizer, text):
    vocabulary, tokenizer = vocabulary_and_saved_tokenizer
    text = " ".join(text.split())
    assert list(vocabulary.encode_sentence(text)) == tokenizer(text).input_ids
    assert tokenizer.decode(vocabulary.encode_sentence(text)) == text


@pytest.mark.parametrize(
    ("variant", "task", "model_class"),
    [
        ("tagger", "nlu", Tagger),
        ("tagger", "nlg", AttentionGenerator),
        ("multilabel", "nlu", MultiLabelParser),
        ("multilabel", "nlg", VectorGenerator),
    ],
)
def test_single_direction_saves_and_loads_without_its_pair(tmp_path, variant, task, model_class):
    model = getattr(make_gru_trainer(tmp_path, ROWS, **GRU_VARIANTS[variant]).model, task).eval()
    model.save_pretrained(tmp_path)
    pairs = [(row.text, row.frame) if task == "nlu" else (row.frame, row.text) for row in ROWS]
    assert model_class.from_pretrained(tmp_path).score(pairs).tolist() == model.score(pairs).tolist()


@pytest.mark.slow
def test_pair_learns_roles_groups_synonyms_and_a_script_without_spaces(tmp_path):
    origin = {"name": "city", "value": "NYC", "role": "from", "normalized": "New York"}
    bags = {"name": "bags", "value": "2", "group": "1"}
    rows = [make_row_with_offsets("leave NYC with 2 bags", "go", [origin, bags])]
    for city in ("北京", "上海", "南京"):
        rows.append(make_row_with_offsets(f"我要去{city}。", "去", [{"name": "城市", "value": city}]))
    train_gru_model(tmp_path, rows * 12, num_train_epochs=60, word_dropout=0)

    english, chinese = pipeline("dual-nlu", model=tmp_path)(["leave NYC with 2 bags", "我要去上海。"])
    assert english["frame"] == "[go; city@from: NYC; bags#1: 2;]"
    assert english["slots"][0]["normalized"] == "New York"
    assert chinese["frame"] == "[去; 城市: 上海;]"
    assert chinese["slots"][0]["start"] == 3
    assert pipeline("dual-nlg", model=tmp_path)("[去; 城市: 南京;]")["generated_text"] == "我要去南京。"


def test_attention_generator_copies_unseen_values_without_the_checklist(get_checkpoint):
    cities = ["Paris Rome", "New Oslo", "Vegas"]
    frames = [Frame.parse(f"[flight; to: {city};]") for city in cities]
    results = load_model(get_checkpoint("tagger")).nlg.propose(frames, SearchOptions(checked=False))
    copied_cities = [city for city, (best,) in zip(cities, results, strict=True) if best.target == f"Fly to {city}."]
    assert len(copied_cities) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("checked", [True, False])
def test_multilabel_pair_enforces_span_values_only_when_checked(get_checkpoint, checked):
    model = load_model(get_checkpoint("multilabel"))
    ((sentence,),) = model.nlg.propose([Frame.parse("[weather; city: Lima;]")], SearchOptions(checked=checked))
    assert ("Lima" in sentence.target) == checked

    # Lima is not a label, so any city that the parser predicts is absent from the utterance.
    (candidates,) = model.nlu.propose(["Will it rain in Lima?"], SearchOptions(20, checked=checked))
    slot_names = set()
    for candidate in candidates:
        slot_names.update(slot.name for slot in candidate.target.slots)
    assert ("city" in slot_names) != checked


def test_generator_score_ignores_the_order_of_closed_set_slots(get_checkpoint):
    frames = ["[lights; state: on; area:; to: Oslo;]", "[lights; to: Oslo; area:; state: on;]"]
    pairs = [(Frame.parse(frame), "Make it dark.") for frame in frames]
    first_score, second_score = load_model(get_checkpoint("tagger")).nlg.score(pairs).tolist()
    assert first_score == pytest.approx(second_score, abs=1e-5)


@pytest.mark.parametrize("unchecked", [False, True])
def test_parses_are_reranked_by_template_counts_or_by_the_generator_if_unchecked(get_checkpoint, unchecked):
    model = load_model(get_checkpoint("tagger"))
    pairs = [(row.frame, row.text) for row in ROWS]
    backward_scorer = build_nlu_inference(model, InferenceOptions(rerank=True, unchecked=unchecked)).reranker.backward
    expected_scorer = model.nlg if unchecked else model.marginals["template_counts"]
    assert backward_scorer.score(pairs).tolist() == expected_scorer.score(pairs).tolist()
