"""NLU and NLG metrics. Importing this package does not import sacrebleu, rouge_score or evaluate."""

from dualft.metrics.modules import module_path
from dualft.metrics.nlg import generation_scores
from dualft.metrics.nlu import understanding_scores

__all__ = ["generation_scores", "module_path", "understanding_scores"]
