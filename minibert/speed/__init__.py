"""optimize(): the same model, with faster modules put in from outside.

How it decides:

search.py        apply every step, check the result, and undo what fails
steps.py         the steps: which module is replaced by which
stock.py         telling a stock module from one that a user has changed
tree.py          copying a tree of modules
check.py         comparing a candidate with the plain model
report.py        what was applied, what was not, and why

What it puts in:

replacement.py   the base of the modules below
packed.py        layers and a model that skip padding
heads.py         heads that skip the rows they don't read
attention.py     attention on packed rows
distances.py     what the distance between two tokens adds to their score
buckets.py       the same in length buckets, for AMD processors with AVX-512
small.py         a small batch in one call, which is one of these two:
graphs.py        a CUDA graph
compiling.py     compiled code, with compile=True
frozen.py        layers on frozen weights, in float32, bfloat16 or float16
int8.py          a linear layer in 8 bits, keeping BERT's accuracy
calibration.py   typical activations, found with no data
trainable.py     a linear layer and dropout for training on a CPU
shapes.py        rounding the numbers of rows, so that oneDNN keeps few kernels
onednn.py        torch's private oneDNN operators
"""

from minibert.speed.search import optimize

__all__ = ["optimize"]
