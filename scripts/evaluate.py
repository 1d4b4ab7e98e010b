"""Score a question-answering checkpoint on a file in SQuAD's layout.

python scripts/evaluate.py xquad.en.json [--model NAME] [--precision int8]
"""

import argparse

from tqdm import tqdm

from minibert import MinibertError, QuestionAnswerer
from minibert.base.options import PRECISIONS
from minibert.data.lines import Source
from minibert.data.squad import read_squad
from minibert.tasks.answers import score_answerer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    args = parser.parse_args()

    questions = read_squad(Source(args.file))
    answerer = QuestionAnswerer.from_pretrained(
        args.model, device=args.device, precision=args.precision
    )
    with tqdm(total=1, bar_format="{l_bar}{bar}| {remaining}", disable=None) as bar:
        answerer.runner.on_batch = bar.update
        metrics = score_answerer(answerer, questions)
    print("F1 {f1:.2%}, exact match {exact_match:.2%}".format(**metrics))


if __name__ == "__main__":
    try:
        main()
    except MinibertError as error:
        raise SystemExit(str(error)) from error
