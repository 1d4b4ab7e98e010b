"""Text to token ids, in pure Python. Three files hold BERT's rules. Read them in this order:

normalizer.py   text -> words
wordpiece.py    word -> pieces
rows.py         pieces -> a row, with [CLS] and [SEP]; pairs, truncation and windows

The others only serve the interface:

tokenizer.py    BertTokenizer, with the calls of transformers' tokenizer
vocabulary.py   pieces <-> ids
splitter.py     one text -> ids and offsets, with added tokens
caches.py       what makes it fast
encoder.py      one call's texts -> columns of rows
batch.py        padding, and what a call returns
alignment.py    looking up a token by its character or word, and back
storage.py      a checkpoint's tokenizer files
"""

from minibert.tokenizer.batch import BatchEncoding
from minibert.tokenizer.tokenizer import BertTokenizer

AutoTokenizer = BertTokenizerFast = BertTokenizer

__all__ = ["AutoTokenizer", "BatchEncoding", "BertTokenizer", "BertTokenizerFast"]
