"""Text to token ids, in pure Python. Three files hold BERT's rules. Read them in this order:

normalizer.py       text -> words
wordpiece.py        word -> pieces
rows.py             pieces -> a row, with [CLS] and [SEP]; pairs, truncation and windows

learning.py shows where a vocabulary comes from. BERT's relatives split words in two other ways:

bpe.py              byte-level BPE, for RoBERTa and ModernBERT
unigram.py          Unigram, for XLM-R and ALBERT
rewriting.py        their normalisation

The others only serve the interface:

tokenizer.py        the calls of transformers' tokenizer
bert.py             BertTokenizer
relatives.py        the other classes, and AutoTokenizer
vocabulary.py       pieces <-> ids
splitter.py         one text -> ids and offsets, with added tokens
piece_splitter.py   the same for BPE and Unigram
caches.py           what makes it fast
encoder.py          one call's texts -> columns of rows
batch.py            padding, and what a call returns
alignment.py        looking up a token by its character or word, and back
storage.py          a checkpoint's tokenizer files
"""

from minibert.tokenizer.batch import BatchEncoding
from minibert.tokenizer.bert import BertTokenizer
from minibert.tokenizer.relatives import AutoTokenizer
from minibert.tokenizer.tokenizer import Tokenizer

__all__ = ["AutoTokenizer", "BatchEncoding", "BertTokenizer", "Tokenizer"]
