"""Adapt BERT to new text, with a new token. python masked_words.py CHECKPOINT OUTPUT"""

import sys
from itertools import product

import torch
from datasets import Dataset
from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments, set_seed

from minibert import AutoModelForMaskedLM, AutoTokenizer

checkpoint, output = sys.argv[1:]
set_seed(0)

texts = [
    f"{who} sat on the {colour} zorb in {place}, and it was great."
    for who, colour, place in product(
        ["Anna", "Bob", "the cat", "a bad dog"], ["red", "green", "blue"], ["Paris", "London"]
    )
]
tokenizer = AutoTokenizer.from_pretrained(checkpoint)
model = AutoModelForMaskedLM.from_pretrained(checkpoint, dtype="auto")
tokenizer.add_tokens(["zorb"])
model.resize_token_embeddings(len(tokenizer))
with torch.no_grad():  # start it as a word that is like it
    table, like = model.get_input_embeddings().weight, tokenizer.convert_tokens_to_ids("mat")
    table[-1] = table[like]
    model.get_output_embeddings().bias[-1] = model.get_output_embeddings().bias[like]

data = Dataset.from_dict({"text": texts}).map(lambda x: tokenizer(x["text"]), remove_columns="text")
arguments = TrainingArguments(output, learning_rate=2e-4, num_train_epochs=4, logging_steps=2)
collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.3)
trainer = Trainer(model, arguments, collator, data, data)
trainer.train()
trainer.evaluate()
trainer.save_model(output)

model = AutoModelForMaskedLM.from_pretrained(output, device_map="cpu")
tokenizer = AutoTokenizer.from_pretrained(output)
inputs = tokenizer(f"Anna sat on the {tokenizer.mask_token} zorb.", return_tensors="pt")
with torch.no_grad():
    logits = model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id][0].numpy()
results = tokenizer.convert_ids_to_tokens(logits.argsort()[::-1][:3].tolist())
print(results)
