"""Tag names, with each word's label on its first piece. python entities.py CHECKPOINT OUTPUT"""

import sys
from itertools import product

from datasets import Dataset
from transformers import DataCollatorForTokenClassification, Trainer, TrainingArguments, set_seed

from minibert import BertForTokenClassification, BertTokenizerFast

checkpoint, output = sys.argv[1:]
set_seed(0)

names = ["O", "B-PER", "B-LOC"]
rows = [
    {"words": [person, *verb.split(), place, "."], "tags": [1, *[0] * len(verb.split()), 2, 0]}
    for person, verb, place in product(
        ["Anna", "Bob", "Zoltan", "Mei-Ling"],
        ["lives in", "was not in"],
        ["Paris", "London", "Ouagadougou", "Lyon"],
    )
]
data = Dataset.from_list(rows).train_test_split(0.25, seed=0)

tokenizer = BertTokenizerFast.from_pretrained(checkpoint)
assert tokenizer.is_fast
model = BertForTokenClassification.from_pretrained(
    checkpoint, num_labels=len(names), ignore_mismatched_sizes=True
)


def align(examples):
    batch = tokenizer(examples["words"], is_split_into_words=True, truncation=True)
    batch["labels"] = []
    for row, tags in enumerate(examples["tags"]):
        labels = [-100] * len(batch.word_ids(batch_index=row))
        for word, tag in enumerate(tags):
            labels[batch.word_to_tokens(row, word).start] = tag
        batch["labels"].append(labels)
    return batch


data = data.map(align, batched=True, remove_columns=["words", "tags"])
arguments = TrainingArguments(
    output,
    learning_rate=2e-4,
    num_train_epochs=4,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    eval_strategy="epoch",
    logging_steps=2,
)
trainer = Trainer(
    model,
    arguments,
    DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=8),
    data["train"],
    data["test"],
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model(output)

logits, labels, _ = trainer.predict(data["test"])
logits = logits[labels != -100]
results = [names[tag] for tag in logits.argmax(axis=1)]
print(results)
