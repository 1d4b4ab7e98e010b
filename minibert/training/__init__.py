"""Training. One loop serves every task; an objective supplies its batches, loss and metrics.

recipe.py         the settings, with the paper's as defaults
objective.py      what the loop asks of a task
loop.py           the loop
run.py            the output folder: state for resuming, history, and the final model
distributed.py    several processes under torchrun
supervised.py     the objectives for labelled files
finetuning.py     finetune()
corpus.py         plain text, tokenized onto disk
pretraining.py    masked words and next sentences, and pretrain()
"""
