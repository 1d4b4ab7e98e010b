"""Looking inside BERT. All of it attaches from outside, with hooks, and costs the model nothing.

activations.py      the name of each activation, and the hook that reaches it
tracing.py          reading activations
interventions.py    changing them
vectors.py          a vector for each word, and its neighbours in the vocabulary
explanation.py      one input's way through BERT, as text
word_plot.py        word vectors in two dimensions
attention_page.py   attention maps as a web page
parity.py           the difference from transformers, layer by layer
"""
