"""Constrained beam search, shared by all model families, and its constraints for frames and text."""

from dualft.generation.frame_constraint import FrameGrammar
from dualft.generation.frame_tokenizer import FrameTokenizer
from dualft.generation.hypothesis import Constraint, Hypothesis, TokenIds
from dualft.generation.search import StepFunction, beam_search, derive_sampling_seeds
from dualft.generation.text_constraint import TextGrammar

__all__ = [
    "Constraint",
    "FrameGrammar",
    "FrameTokenizer",
    "Hypothesis",
    "StepFunction",
    "TextGrammar",
    "TokenIds",
    "beam_search",
    "derive_sampling_seeds",
]
