"""Train a model on the demo data from Python.

python examples/train_in_python.py out/mine [BASE_MODEL]
"""

import argparse

from dualft import DualTrainer, DualTrainingArguments, load_data

parser = argparse.ArgumentParser(description="Train a model on the demo data.")
parser.add_argument("output_dir", help="the directory to save the model in")
parser.add_argument("base_model", nargs="?", default="openai-community/gpt2", help="a causal language model")
script_args = parser.parse_args()

data = load_data("demo")
training_args = DualTrainingArguments(output_dir=script_args.output_dir, num_train_epochs=3)
trainer = DualTrainer(
    script_args.base_model, training_args, train_dataset=data["train"], eval_dataset=data["validation"]
)
trainer.train()
trainer.save_model()
print(trainer.validation_scores)
