"""Text in, answers out, for text of any length.

runner.py    rows through a model: sorted, batched, and back in order
task.py      what the task classes share
pooling.py   from token vectors to a sentence vector

Each other file holds one task class.
"""
