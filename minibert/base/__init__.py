"""What every model shares, and the plumbing around it.

inputs.py          checking a call's tensors, and reading its mask
outputs.py         what the models return
settings.py        the configs' base class
pretrained.py      the models' base class
recomputing.py     gradient checkpointing
loading.py         from a checkpoint to a model
matching.py        which stored weight goes where, and which may be new
initialization.py  skipping the random weights that a checkpoint replaces
checkpoint.py      reading and writing weights
layout.py          the files of a checkpoint's folder
hub.py             finding a checkpoint, in a folder or on the Hub
locks.py           a lock between processes
files.py           writing files safely
defaults.py        each task's default checkpoint
options.py         options that are checked before any slow work
terminal.py        text for a terminal
figures.py         matplotlib figures
ours.py            telling our classes from a user's
arguments.py       transformers' arguments that have no effect here, or another name
trainer.py         being recognised by transformers' Trainer
"""
