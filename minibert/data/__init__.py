"""Users' files as people really save them, and the way from texts to batches.

lines.py      bytes to numbered lines: every other reader starts here
memory.py     rows in memory, as such lines
tables.py     CSV, TSV and JSON, as rows; it joins the next three
records.py    lines to cells
header.py     the separator and the header, from the table's shape
columns.py    which columns to read
labels.py     what a column of labels means
conll.py      tagged words
squad.py      questions and answers
annotated.py  either of those two, as JSON records
labelled.py   any of these, as a dataset for one task
texts.py      texts and pairs with no labels
vocabulary.py a corpus's words, counted to learn a vocabulary
windows.py    long text as overlapping rows
batches.py    rows as padded tensors; the only file here that imports torch
tags.py       from tags to entities
metrics.py    each task's usual measures
evaluation.py those of one model on one file, as a report
"""
