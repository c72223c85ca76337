"""`CausalVerifier`: scores shortlists of frames in both directions of a causal LM, with no decoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dualft.frames import Frame
from dualft.models.causal.modeling_causal import CausalGenerator, CausalParser
from dualft.models.causal.tokenization_causal import TokenizedExample


@dataclass(frozen=True)
class CausalVerifier:
    """The `Verifier` of a causal LM. `parser` and `generator` must share one runner."""

    parser: CausalParser
    generator: CausalGenerator

    def score_shortlists(
        self, texts: Sequence[str], shortlists: Sequence[Sequence[Frame]], *, forward: bool, backward: bool
    ) -> list[np.ndarray | None]:
        """Score all shortlists in one call of the runner, which packs their shared prefixes. See `Verifier`."""
        runner = self.parser.runner
        examples: list[TokenizedExample] = []
        results: list[np.ndarray | None] = []
        for text, frames in zip(texts, shortlists, strict=True):
            text_examples = []
            if forward:
                text_examples += _unlabel_common_prefix([self.parser.encode_example(text, frame) for frame in frames])
            if backward:
                text_examples += [self.generator.encode_example(frame, text) for frame in frames]
            if all(len(example.tokens) <= runner.max_length for example in text_examples):
                examples += text_examples
                results.append(np.zeros((2, len(frames))))
            else:
                results.append(None)
        if not examples:
            return results

        with torch.inference_mode():
            scores = iter(runner.compute_log_probabilities(examples).tolist())
        requested_rows = np.flatnonzero([forward, backward])
        for result in results:
            if result is not None:
                for row in requested_rows:
                    result[row] = [next(scores) for _ in result[row]]
        return results


def _unlabel_common_prefix(examples: Sequence[TokenizedExample]) -> list[TokenizedExample]:
    """Skip the logits of the leading tokens that all `examples` share, which add the same constant to every score."""
    prefix_length = 0
    # The last token stays labeled, so that equal examples have a label too.
    for tokens in zip(*(example.tokens[:-1] for example in examples), strict=False):
        if len(set(tokens)) > 1:
            break
        prefix_length += 1
    return [TokenizedExample(example.tokens, max(example.first_label_index, prefix_length)) for example in examples]
