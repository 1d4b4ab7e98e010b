"""Text in, answers out, for text of any length.

windows.py   long text as overlapping rows
runner.py    rows through a model: sorted, batched, and back in order
task.py      what the task classes share
"""
