# accelerate launch recipes/train_gru.py --config recipes/thesis/shared.yaml
#
# The thesis's sizes and optimizer, without the additions that dualft makes by default. The base of every recipe here.
embedding_size: 50
embedding_scale: 1
hidden_size: 200
encoder_layers: 0
copy_values: false
max_words: 0
dropout: 0
word_dropout: 0
swap_values: 0
shuffle_slots: 0
casual_text: 0
change_case: 0
typos: 0
num_train_epochs: 10
learning_rate: 1e-3
lr_scheduler_type: constant
warmup_steps: 0
adam_beta2: 0.999
adam_epsilon: 1e-8
max_grad_norm: 0
output_dir: out/thesis/shared
