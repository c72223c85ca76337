"""`DualReranker`, with table scorers and with trained models."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualft import DualReranker, Frame, PromptedLM, load_model
from dualft.errors import InputError, OptionError
from dualft.protocols import SearchOptions
from tests.reranking.fakes import FRAME_A, FRAME_B, FRAME_C, UNAMBIGUOUS_SOURCE, make_table_scorers


def get_targets(candidates):
    return [candidate.target for candidate in candidates]


def test_rerank_computes_the_dual_score_of_the_thesis():
    reranker = DualReranker(*make_table_scorers(), alpha=0.6, beta=0.9)
    (ranked,) = reranker.rerank(["x"], [[FRAME_A, FRAME_B, FRAME_C]])
    expected_scores = {
        FRAME_B: 0.6 * -2 + 0.4 * (-3 + 0.9 * -4 + 0.9 * 6),
        FRAME_A: 0.6 * -1 + 0.4 * (-8 + 0.9 * -1 + 0.9 * 6),
        FRAME_C: 0.6 * -9 + 0.4 * (0 + 0.9 * -2 + 0.9 * 6),
    }
    assert get_targets(ranked) == list(expected_scores)
    assert [candidate.score for candidate in ranked] == pytest.approx(list(expected_scores.values()))


def test_propose_rescores_only_competing_candidates_in_one_batch():
    scorers = make_table_scorers()
    reranker = DualReranker(scorers.forward, scorers.backward, scorers.marginal, margin=5)
    beams = reranker.propose(["x", UNAMBIGUOUS_SOURCE, "y"], SearchOptions(num_beams=3))

    assert scorers.backward.calls == [[(FRAME_A, "x"), (FRAME_B, "x"), (FRAME_A, "y"), (FRAME_B, "y")]]
    reranked_frames = [FRAME_B, FRAME_A, FRAME_C]
    assert [get_targets(beam) for beam in beams] == [reranked_frames, [FRAME_A], reranked_frames]
    first, second, third = beams[0]
    assert first.score - second.score == pytest.approx(0.5 * (-2 + 1) + 0.5 * (-3 + 8 + 0.5 * (-4 + 1)))
    assert math.exp(first.score) + math.exp(second.score) == pytest.approx(math.exp(-1) + math.exp(-2))
    assert third.score == -9


@pytest.mark.parametrize(
    ("sources", "candidates", "message"),
    [
        ("x", [[FRAME_A]], "`sources` must be a list"),
        (["x", "y"], [[FRAME_A]], "got 1 for 2 sources"),
        ([3], [[FRAME_A]], "strings or Frames"),
        (["x"], [FRAME_A], "one list per source"),
        (["x"], [[3]], "type int"),
        ([FRAME_A], [[FRAME_B]], "Pass strings for a Frame"),
        (["[a;]"], [["hello"]], "Frame.parse"),
    ],
)
def test_rerank_rejects_invalid_arguments(sources, candidates, message):
    with pytest.raises(InputError, match=message):
        DualReranker(*make_table_scorers()).rerank(sources, candidates)


def test_constructor_rejects_negative_alpha():
    with pytest.raises(OptionError, match="alpha"):
        DualReranker(*make_table_scorers(), alpha=-0.1)


def test_rerank_accepts_beams_of_transformers_generate(checkpoint_dir):
    network = AutoModelForCausalLM.from_pretrained(checkpoint_dir)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint_dir)
    text = "Fly from Oslo to Rome."
    inputs = tokenizer(f"{text} <NLU>", return_tensors="pt")
    output_ids = network.generate(**inputs, num_beams=6, num_return_sequences=6)
    frame_texts = tokenizer.batch_decode(output_ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    model = load_model(checkpoint_dir, "cpu")
    reranker = DualReranker(model.nlu, model.nlg, model.marginals["frame_counts"])
    malformed_frame = "[flight; to"
    (ranked,) = reranker.rerank([text], [[malformed_frame, *reversed(frame_texts), *frame_texts]])
    assert str(ranked[0].target) == "[flight; from: Oslo; to: Rome;]"
    assert 1 < len(ranked) == len(set(get_targets(ranked))) <= 6


def test_rerank_with_only_the_parser_selects_the_faithful_sentence(checkpoint_dir):
    model = load_model(checkpoint_dir, "cpu")
    frame = Frame.parse("[flight; to: Rome; from: Oslo;]")
    sentences = ["Fly from Rome to Oslo.", "Fly to Rome.", "Fly from Oslo to Rome.", "Make it dark."]
    (ranked,) = DualReranker(model.nlg, model.nlu, alpha=0).rerank([frame], [sentences])
    assert ranked[0].target == "Fly from Oslo to Rome."


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_prompted_base_model_scores_and_proposes_through_a_template(get_base_model, checkpoint_dir, family):
    network = AutoModelForCausalLM.from_pretrained(get_base_model(family))
    tokenizer = AutoTokenizer.from_pretrained(get_base_model(family))
    model = load_model(checkpoint_dir, "cpu")
    prompted_model = PromptedLM(network, tokenizer, model.schema)
    generator = prompted_model.nlg("Say {this}: {source} as")
    parser = prompted_model.nlu("Parse:\n{source}\n")
    frame = Frame.parse("[flight; to: Rome;]")

    prompt = f"Say {{this}}: {frame} as"
    prompt_length = len(tokenizer(prompt).input_ids)
    input_ids = torch.tensor([[*tokenizer(f"{prompt} Fly to Rome.").input_ids, tokenizer.eos_token_id]])
    log_probabilities = network(input_ids).logits[0, :-1].log_softmax(dim=-1)
    token_scores = log_probabilities.gather(1, input_ids[0, 1:, None])
    expected_score = token_scores[prompt_length - 1 :].sum().item()
    assert generator.score([(frame, "Fly to Rome.")]).item() == pytest.approx(expected_score, abs=1e-3)

    (sentences,) = DualReranker(generator, model.nlu).propose([frame], SearchOptions(num_beams=3))
    assert len(sentences) == 3
    assert all("rome" in sentence.target.lower() for sentence in sentences)
    (parses,) = DualReranker(parser, model.nlg).propose(["Fly to Rome."], SearchOptions(num_beams=3))
    model.schema.check(parses[0].target)

    assert tokenizer.eos_token_id not in parser.encode_prompt(f"a {tokenizer.eos_token} b")[1:]
    with pytest.raises(OptionError, match=r"\{source\}"):
        prompted_model.nlg("Say it")
