"""Users' files as people really save them, and the way from texts to batches.

lines.py      bytes to numbered lines: every other reader starts here
tables.py     CSV, TSV and JSON, as rows; it joins the next three
records.py    lines to cells
header.py     the separator and the header, from the table's shape
columns.py    which columns to read
labels.py     what a column of labels means
conll.py      tagged words
squad.py      questions and answers
labelled.py   any of these, as a dataset for one task
windows.py    long text as overlapping rows
batches.py    rows as padded tensors; the only file here that imports torch
tags.py       from tags to entities
metrics.py    each task's usual measures
"""
