"""Does the second sentence repeat the first? python pairs.py CHECKPOINT OUTPUT"""

import sys
from itertools import product

from datasets import Dataset
from transformers import Trainer, TrainingArguments, set_seed

from minibert import AutoModelForSequenceClassification, AutoTokenizer

checkpoint, output = sys.argv[1:]
set_seed(0)

things = ["a cat", "a dog", "the red car", "a good film", "the blue mat", "london"]
rows = [
    {"first": f"I love {a}.", "second": f"{b} is great!", "label": int(a == b)}
    for a, other in product(things, repeat=2)
    for b in (a, other)
]
data = Dataset.from_list(rows).train_test_split(0.25, seed=0)

tokenizer = AutoTokenizer.from_pretrained(checkpoint, use_fast=True)
model = AutoModelForSequenceClassification.from_pretrained(
    checkpoint, id2label={0: "other", 1: "same"}, label2id={"other": 0, "same": 1}
)
data = data.map(lambda x: tokenizer(x["first"], x["second"], truncation=True), batched=True)


def accuracy(scored):
    return {"accuracy": (scored.predictions.argmax(axis=1) == scored.label_ids).mean()}


arguments = TrainingArguments(
    output,
    learning_rate=1e-4,
    num_train_epochs=3,
    eval_strategy="epoch",
    save_strategy="epoch",
    logging_steps=2,
    load_best_model_at_end=True,
)
trainer = Trainer(
    model,
    arguments,
    train_dataset=data["train"],
    eval_dataset=data["test"],
    processing_class=tokenizer,
    compute_metrics=accuracy,
)
trainer.train()
trainer.save_model(output)

logits = trainer.predict(data["test"].remove_columns("label")).predictions
results = [model.config.id2label[label] for label in logits.argmax(axis=1)]
print(results)
