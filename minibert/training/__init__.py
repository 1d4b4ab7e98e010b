"""Training. One loop serves every task; an objective supplies its batches, loss and metrics.

recipe.py         the settings, with the paper's as defaults
objective.py      what the loop asks of a task
loop.py           the loop
run.py            the output folder: state for resuming, history, and the final model
distributed.py    several processes under torchrun
start.py          the model to start from: a name, an object or a task

labelled.py       what the objectives for labelled rows share
supervised.py     those for classes, numbers, entities and answers
class_weights.py  making some classes count for more
embedding.py      those for sentence embedders
finetuning.py     finetune()
evaluating.py     evaluate()

corpus.py         plain text, tokenized onto disk
pretraining.py    masked words and next sentences, and pretrain()

student.py        cutting a smaller model out of a trained one
imitation.py      the objective of doing what that one does
distillation.py   distill()
"""
