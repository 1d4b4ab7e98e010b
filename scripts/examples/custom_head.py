"""A convolution on top of BERT, with weighted classes. python custom_head.py CHECKPOINT OUTPUT"""

import sys
from itertools import product

import torch
from datasets import Dataset
from torch import nn
from transformers import DataCollatorWithPadding, Trainer, TrainingArguments, set_seed
from transformers.modeling_outputs import SequenceClassifierOutput

from minibert import BertConfig, BertModel, BertPreTrainedModel, BertTokenizer

checkpoint, output = sys.argv[1:]
set_seed(0)


class BertWithConvolution(BertPreTrainedModel):
    def __init__(self, config, class_weights=(1.0, 1.0)):
        super().__init__(config)
        self.bert = BertModel(config, add_pooling_layer=False)
        self.convolution = nn.Conv1d(config.hidden_size, config.filters, 3, padding=1)
        self.classifier = nn.Linear(config.filters, config.num_labels)
        self.class_weights = class_weights
        self.post_init()

    def _init_weights(self, module):
        if isinstance(module, nn.Conv1d):
            nn.init.normal_(module.weight, std=0.05)
            nn.init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def forward(self, input_ids, attention_mask, token_type_ids=None, labels=None, **kwargs):
        hidden = self.bert(input_ids, attention_mask, token_type_ids, head_mask=None, **kwargs)[0]
        real = attention_mask[:, None, :]
        features = self.convolution(hidden.transpose(1, 2) * real).relu() * real
        logits = self.classifier(features.amax(dim=2))
        loss = None
        if labels is not None:
            loss = nn.functional.cross_entropy(
                logits, labels, logits.new_tensor(self.class_weights)
            )
        return SequenceClassifierOutput(loss=loss, logits=logits)


words = {"good": 1, "great": 1, "bad": 0, "awful": 0, "not good": 0, "not great": 0}
rows = [
    {"text": f"{thing} was {word}.", "label": words[word]}
    for thing, word in product(["It", "The film", "The red car", "Paris"], words)
]
tokenizer = BertTokenizer.from_pretrained(checkpoint)
data = Dataset.from_list(rows).map(lambda x: tokenizer(x["text"]), batched=True)

config = BertConfig.from_pretrained(checkpoint)
config.filters = 16
model = BertWithConvolution.from_pretrained(checkpoint, config=config, class_weights=(1.0, 2.0))
arguments = TrainingArguments(output, learning_rate=2e-4, num_train_epochs=5, logging_steps=2)
trainer = Trainer(model, arguments, DataCollatorWithPadding(tokenizer), data)
trainer.train()
trainer.save_model(output)

model = BertWithConvolution.from_pretrained(output)
with torch.no_grad():
    batch = tokenizer(["The cat was great.", "It was not good."], padding=True, return_tensors="pt")
    logits = model(**batch).logits.numpy()
results = logits.argmax(axis=1).tolist()
print(results)
