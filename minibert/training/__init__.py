"""Training. One loop serves every task; an objective supplies its batches, loss and metrics.

recipe.py         the settings, with the paper's as defaults
objective.py      what the loop asks of a task
objectives/       one for each task
loop.py           the loop
run.py            the output folder: state for resuming, history, and the final model
distributed.py    several processes under torchrun
start.py          the model to start from: a name, an object or a task

finetuning.py     finetune()
evaluating.py     evaluate()
corpus.py         plain text, tokenized onto disk
pretraining.py    masked words and next sentences, and pretrain()
student.py        a smaller model, cut out of a trained one
comparison.py     how it compares with that one
distillation.py   distill()
"""
