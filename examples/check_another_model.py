"""Rerank the utterances of a prompted, instruction-tuned model by how well a dualft model parses them back.

python examples/check_another_model.py out/demo [HuggingFaceTB/SmolLM2-135M-Instruct]
"""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

from dualft import DualReranker, Frame, PromptedLM, load_model
from dualft.protocols import SearchOptions

parser = argparse.ArgumentParser(description="Rerank a chat model's utterances with a dualft model.")
parser.add_argument("model", help="a dualft checkpoint that was trained on the demo data")
parser.add_argument("chat_model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the generator")
args = parser.parse_args()

dual_model = load_model(args.model, device="cpu")
tokenizer = AutoTokenizer.from_pretrained(args.chat_model)
chat_model = AutoModelForCausalLM.from_pretrained(args.chat_model, dtype="float32")

# PromptedLM replaces {source} with each frame.
messages = [
    {"role": "system", "content": "Write what a person would say to a voice assistant to ask for this."},
    {"role": "user", "content": "[play_music; artist: Nina Simone;]"},
    {"role": "assistant", "content": "Play something by Nina Simone."},
    {"role": "user", "content": "[get_weather; city: Lima; date: tomorrow;]"},
    {"role": "assistant", "content": "What will the weather be in Lima tomorrow?"},
    {"role": "user", "content": "{source}"},
]
template = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
generator = PromptedLM(chat_model, tokenizer, dual_model.schema).nlg(template)
# The reranker combines the chat model's P(text | frame) with the dualft model's P(frame | text) and P(text).
reranker = DualReranker(generator, dual_model.nlu, dual_model.marginals["text_counts"], alpha=0.3, beta=0.1)

frames = [
    Frame.parse("[get_directions; destination: the zoo;]"),
    Frame.parse("[control_lights; room: attic; state: off;]"),
    Frame.parse("[book_table; party_size: six; restaurant: Casa Verde; seating: outdoor;]"),
]
candidate_lists = generator.propose(frames, SearchOptions(num_beams=8, coverage_penalty=1))
reranked_lists = reranker.rerank(frames, candidate_lists)
for frame, candidates, reranked_candidates in zip(frames, candidate_lists, reranked_lists, strict=True):
    print(frame)
    print("  before checking:", candidates[0].target)
    print("  after checking: ", reranked_candidates[0].target)
