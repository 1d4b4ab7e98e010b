"""An objective for each task. Those for labelled rows also score them, for evaluate().

supervised.py     what those share
classes.py        one label, several, or a number
entities.py       tags
answers.py        spans
class_weights.py  making some classes count for more
pairs.py          sentence embedders
imitation.py      distillation
"""

from minibert.data.labelled import Dataset
from minibert.training.objectives.answers import Answers
from minibert.training.objectives.classes import Classes, Numbers
from minibert.training.objectives.entities import Entities
from minibert.training.objectives.pairs import MatchingPairs, ScoredPairs
from minibert.training.objectives.supervised import Supervised

OBJECTIVES: dict[str, type[Supervised]] = {
    "classification": Classes,
    "multi-label": Classes,
    "regression": Numbers,
    "ner": Entities,
    "qa": Answers,
    "embedding": MatchingPairs,
}


def objective_for(dataset: Dataset) -> type[Supervised]:
    is_scored = dataset.task == "embedding" and dataset.has_numbers
    return ScoredPairs if is_scored else OBJECTIVES[dataset.task]
