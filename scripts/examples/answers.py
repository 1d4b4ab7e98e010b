"""Find answers in contexts that need several windows. python answers.py CHECKPOINT OUTPUT"""

import sys
from itertools import permutations

import numpy as np
from datasets import Dataset
from transformers import Trainer, TrainingArguments, default_data_collator, set_seed

from minibert import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer

checkpoint, output = sys.argv[1:]
set_seed(0)

rows = []
for places in permutations(["Paris", "London", "France"]):
    homes = dict(zip(["Anna", "Bob", "the cat"], places, strict=True))
    context = " The film was not good. ".join(f"{x} lives in {home}." for x, home in homes.items())
    rows += [
        {"question": f"Where lives {x}?", "context": context, "answer": home}
        for x, home in homes.items()
    ]
examples = Dataset.from_list(rows)

tokenizer = AutoTokenizer.from_pretrained(checkpoint)
config = AutoConfig.from_pretrained(checkpoint, num_labels=2)  # labels ask for a new head
model = AutoModelForQuestionAnswering.from_pretrained(checkpoint, config=config)


def windows(examples, numbers):
    batch = tokenizer(
        examples["question"],
        examples["context"],
        truncation="only_second",
        max_length=24,
        stride=6,
        padding="max_length",
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    owners = batch.pop("overflow_to_sample_mapping")
    batch.update(start_positions=[], end_positions=[], example=[numbers[x] for x in owners])
    for row, owner in enumerate(owners):
        answer = examples["answer"][owner]
        at = examples["context"][owner].index(answer)
        span = [batch.char_to_token(row, x, sequence_index=1) for x in (at, at + len(answer) - 1)]
        start, end = (0, 0) if None in span else span  # [CLS] where the window lacks the answer
        batch["start_positions"].append(start)
        batch["end_positions"].append(end)
        places = zip(batch["offset_mapping"][row], batch.sequence_ids(row), strict=True)
        batch["offset_mapping"][row] = [place if text == 1 else None for place, text in places]
    return batch


features = examples.map(windows, with_indices=True, batched=True, remove_columns=list(rows[0]))
arguments = TrainingArguments(
    output, learning_rate=2e-4, num_train_epochs=3, logging_steps=2, gradient_checkpointing=True
)
trainer = Trainer(model, arguments, default_data_collator, features, processing_class=tokenizer)
trainer.train()
trainer.save_model(output)

unlabelled = features.remove_columns(["start_positions", "end_positions"])
starts, ends = trainer.predict(unlabelled).predictions
spans = [[] for _ in rows]
for feature, start, end in zip(features, starts, ends, strict=True):
    places = [(token, place) for token, place in enumerate(feature["offset_mapping"]) if place]
    no_answer = start[0] + end[0]  # the score of [CLS], which makes windows comparable
    spans[feature["example"]] += [
        (start[i] + end[j] - no_answer, first[0], last[1])
        for i, first in places
        for j, last in places
        if i <= j < i + 5
    ]
logits = np.array([max(each)[0] for each in spans])
results = [row["context"][slice(*max(each)[1:])] for row, each in zip(rows, spans, strict=True)]
print(results)
