"""JointBERT (Chen, Zhuo and Wang 2019, arXiv:1902.10909), as a baseline.

The intent is a softmax over the hidden state of [CLS], and a word's IOB tag is a softmax over that of its first
subword. The loss is the sum of both cross-entropies.
"""

from itertools import batched

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from transformers import AutoModel, AutoTokenizer

from dualft.frames.spans import find_word_spans, frame_from_iob, frame_to_iob

PAPER_LEARNING_RATE = 5e-5
PAPER_DROPOUT = 0.1


def get_iob_tags(rows):
    """Return the IOB tags of all words of `rows`, concatenated."""
    tags = []
    for row in rows:
        tags += frame_to_iob(find_word_spans(row.text), row.frame)
    return tags


class JointParser(nn.Module):
    """A parser whose `forward(texts)` returns intent logits `[texts, intents]` and tag logits `[all words, tags]`."""

    def __init__(self, intents, tags):
        super().__init__()
        self.intents = intents
        self.tags = tags

    @torch.inference_mode()
    def parse(self, texts, batch_size=32):
        """Return the frame of each text. Texts of similar length share a batch."""
        frames = {}
        for batch in batched(sorted(texts, key=len), batch_size):
            intent_logits, tag_logits = self(batch)
            intent_ids = intent_logits.argmax(-1).tolist()
            tag_ids = iter(tag_logits.argmax(-1).tolist())
            for text, intent_id in zip(batch, intent_ids, strict=True):
                word_spans = find_word_spans(text)
                tags = [self.tags[next(tag_ids)] for _ in word_spans]
                frames[text] = frame_from_iob(text, word_spans, tags, self.intents[intent_id])
        return [frames[text] for text in texts]


class JointBert(JointParser):
    """The pretrained encoder `encoder_name`, with new heads for the intents and tags that occur in `rows`."""

    def __init__(self, encoder_name, rows):
        intents = sorted({row.frame.intent for row in rows}, key=str)
        tags = sorted(set(get_iob_tags(rows)))
        super().__init__(intents, tags)
        self.tokenizer = AutoTokenizer.from_pretrained(encoder_name)
        self.encoder = AutoModel.from_pretrained(encoder_name)
        self.intent_head = nn.Linear(self.encoder.config.hidden_size, len(intents))
        self.tag_head = nn.Linear(self.encoder.config.hidden_size, len(tags))
        self.dropout = nn.Dropout(PAPER_DROPOUT)

    def forward(self, texts):
        word_lists = []
        for text in texts:
            word_lists.append([text[start:end] for start, end in find_word_spans(text)])
        inputs = self.tokenizer(word_lists, is_split_into_words=True, padding=True, return_tensors="pt")

        text_indices = []
        first_subword_indices = []
        for text_index, words in enumerate(word_lists):
            for word_index in range(len(words)):
                token_span = inputs.word_to_tokens(text_index, word_index)
                text_indices.append(text_index)
                # A word that the tokenizer drops has no subword, and uses [CLS].
                first_subword_indices.append(0 if token_span is None else token_span.start)

        hidden_states = self.dropout(self.encoder(**inputs.to(self.encoder.device)).last_hidden_state)
        word_states = hidden_states[text_indices, first_subword_indices]
        return self.intent_head(hidden_states[:, 0]), self.tag_head(word_states)

    def compute_loss(self, rows):
        intent_logits, tag_logits = self([row.text for row in rows])
        device = self.encoder.device
        intent_ids = torch.tensor([self.intents.index(row.frame.intent) for row in rows], device=device)
        tag_ids = torch.tensor([self.tags.index(tag) for tag in get_iob_tags(rows)], device=device)
        return cross_entropy(intent_logits, intent_ids) + cross_entropy(tag_logits, tag_ids)

    def iter_training_steps(
        self,
        batches,
        bf16=False,
        encoder_learning_rate=PAPER_LEARNING_RATE,
        head_learning_rate=PAPER_LEARNING_RATE,
        schedule=lambda step: 1,
    ):
        """Train on each batch of rows and yield its loss. `schedule(step)` scales both learning rates."""
        self.train()
        parameter_groups = [
            {"params": self.encoder.parameters(), "lr": encoder_learning_rate},
            {"params": [*self.intent_head.parameters(), *self.tag_head.parameters()], "lr": head_learning_rate},
        ]
        optimizer = torch.optim.AdamW(parameter_groups, weight_decay=0, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
        for rows in batches:
            with torch.autocast(self.encoder.device.type, torch.bfloat16, enabled=bf16):
                loss = self.compute_loss(rows)
            loss.backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            yield loss.item()


class JointBertEnsemble(JointParser):
    """Models with the same labels, combined by summing their logits, which ranks like summed log-probabilities."""

    def __init__(self, models):
        super().__init__(models[0].intents, models[0].tags)
        self.models = nn.ModuleList(models)

    def forward(self, texts):
        intent_logits, tag_logits = zip(*(model(texts) for model in self.models), strict=True)
        return sum(intent_logits), sum(tag_logits)
