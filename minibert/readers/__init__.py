"""Users' files, as people really save them. Nothing here imports torch.

lines.py    bytes to numbered lines: every other reader starts here
tables.py   CSV, TSV and JSON Lines
labels.py   what a column of labels means
conll.py    tagged words
squad.py    questions and answers
"""
