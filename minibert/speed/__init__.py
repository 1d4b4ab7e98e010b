"""optimize(): the same model, with faster modules swapped in from outside.

swap.py      which modules are replaced
linear.py    float32, bfloat16 and float16 products on frozen weights
int8.py      8-bit products that keep BERT's accuracy
probe.py     typical activations, found with no data
encoder.py   chunks of a bounded size, and a last layer that skips unread rows
graphs.py    CUDA graphs, for small batches on a GPU
"""

from minibert.speed.swap import optimize

__all__ = ["optimize"]
