"""Text to token ids, in pure Python. In reading order:

normalizer.py   text -> words
wordpiece.py    word -> pieces
vocabulary.py   pieces <-> ids
splitter.py     the three together, cached, with each token's place in the text
rows.py         [CLS] and [SEP], pairs, truncation and windows
encoder.py      one call's texts -> columns of rows
batch.py        padding, and what a call returns
storage.py      a checkpoint's tokenizer files
tokenizer.py    BertTokenizer, the interface
"""

from minibert.tokenizer.batch import BatchEncoding
from minibert.tokenizer.tokenizer import BertTokenizer

__all__ = ["BatchEncoding", "BertTokenizer"]
