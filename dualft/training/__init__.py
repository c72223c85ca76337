"""`DualTrainer` and its arguments.

The trainers, each with the class of its arguments:

    transformers.Trainer
      BaseTrainer                   BaseTrainingArguments       argument errors and divergence
        AuxiliaryTrainer            AuxiliaryTrainingArguments  marginal models and discriminators
        TaggerTrainer               DualTrainingArguments       the encoder tagger
        CheckpointingTrainer        BaseDualTrainingArguments   resuming, saving and pushing of a `DualModel`
          ValidatingTrainer         BaseDualTrainingArguments   validation
            BaseDualTrainer         BaseDualTrainingArguments   loss reduction, tuning and the last pass
              DualTrainer           either of the next two      the entry point, which selects one of the next three
              GruTrainer            GruTrainingArguments        a GRU pair
              CausalDualTrainer     DualTrainingArguments       a causal language model
                SelfTrainingTrainer DualTrainingArguments       two rounds, the second with pseudo-labels
"""

from dualft.training.causal_trainer import CausalDualTrainer
from dualft.training.gru_trainer import GruTrainer
from dualft.training.gru_training_args import GruTrainingArguments
from dualft.training.trainer import DualTrainer
from dualft.training.training_args import DualTrainingArguments

__all__ = ["CausalDualTrainer", "DualTrainer", "DualTrainingArguments", "GruTrainer", "GruTrainingArguments"]
