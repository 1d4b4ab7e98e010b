"""The tokenizer. Ours is a new instance in every run, so its cache starts empty."""

from functools import partial

from bench.race import Attempt, Contestant, race
from minibert.base.defaults import BERT


def callable_tokenizer(library, offsets, renew, name=BERT):
    kind = __import__(library).AutoTokenizer
    held = [kind.from_pretrained(name)]

    def reset():
        if renew:
            held[0] = kind.from_pretrained(name)

    column = "offset_mapping" if offsets else "input_ids"
    return lambda texts: [
        Attempt(lambda: held[0](texts, return_offsets_mapping=offsets)[column], reset=reset)
    ]


def rust(offsets):
    """The Rust library with no wrapper, on all threads."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(BERT)
    if offsets:
        return lambda texts: [
            Attempt(lambda: [row.offsets for row in tokenizer.encode_batch(texts)])
        ]
    return lambda texts: [Attempt(lambda: [row.ids for row in tokenizer.encode_batch_fast(texts)])]


def suite(texts, settings):
    workloads = {
        "240 paragraphs": texts.paragraphs,
        "a megabyte of English": texts.megabyte(),
        "20,000 phrases": [text for text, _ in texts.labelled(20_000)],
        "1,287 tweets": texts.tweets,
        "16 languages": texts.languages,
    }
    for title, offsets in (("Tokenizer: ids", False), ("Tokenizer: ids and offsets", True)):
        call = partial(callable_tokenizer, offsets=offsets)
        contestants = [
            Contestant(
                "transformers (Rust)", "transformers", partial(call, "transformers", renew=False)
            ),
            Contestant("tokenizers (Rust), directly", "tokenizers", partial(rust, offsets)),
            Contestant(
                "**minibert**, new instance", "minibert", partial(call, "minibert", renew=True)
            ),
            Contestant(
                "**minibert**, text seen before", "minibert", partial(call, "minibert", renew=False)
            ),
        ]
        race(title, contestants, workloads, settings)
