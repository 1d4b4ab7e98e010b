"""BERT's relatives. Each file opens with what its paper changed, and holds only that.

distilbert.py   half the layers, and no segments
roberta.py      more training, byte-level BPE, and shifted positions
xlm_roberta.py  RoBERTa in a hundred languages, with a Unigram tokenizer
mpnet.py        a learnt bias for the distance between two tokens
albert.py       one shared layer, and small embeddings
modernbert.py   rotary positions, LayerNorm first, a gated feed-forward block, local attention

auto.py         the Auto classes, which choose by a checkpoint's model_type
blocks.py       what several of them share

The shape letters are those of model.py. For `trace` and `optimize`, a layer's `as_in_bert` names
its parts that mix the heads, that end its first half, and that narrow the feed-forward block.
"""
