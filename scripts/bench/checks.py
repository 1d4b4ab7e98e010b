"""Does each path of `optimize` give the right answer on this device? Random weights, no peers."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from bench.race import print_table
from minibert import BertConfig, BertModel, optimize
from minibert.speed.check import describe

# Few tokens, which a GPU replays as graphs; over 128 and 512 in a row; and too many for a graph
LENGTHS = [[16], [9, 3, 14], [2, 0, 28], [200, 129, 1], [512], [7] * 70, [64] * 80]
BOUNDS = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.03, "int8": 0.04}


def new_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
    config = BertConfig(vocab_size=1000, num_hidden_layers=2, initializer_range=0.05, **sizes)
    return BertModel(config).eval()


def new_batch(lengths, device):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(1000, mask.shape, generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}


def error(found, expected):
    """Relative to the size of what was expected. NaN stays NaN."""
    return (found.cpu().double() - expected).norm() / expected.norm()


def require_every_step(fast):
    if skipped := fast.optimizations.skipped:
        raise RuntimeError(f"{skipped[0].step} was left out: {skipped[0].reason}")


def inference(device, precision, compile=False):
    """Each batch four times, so that graphs are recorded and replayed, and from two threads."""
    exact, model = new_model().double(), new_model().to(device)
    if precision:
        require_every_step(model := optimize(model, precision, compile=compile))
    run = torch.no_grad()(lambda lengths: model(**new_batch(lengths, device))[0])
    with ThreadPoolExecutor(2) as pool:
        found = [*map(run, LENGTHS * 3), *pool.map(run, LENGTHS)]
    if precision and model.device.type == "cuda":
        assert model.small_batches.replays, "no CUDA graph was recorded"
    with torch.no_grad():
        expected = [exact(**new_batch(lengths, "cpu"))[0] for lengths in LENGTHS]
    return torch.stack(list(map(error, found, expected * 4))).max()


def training(device, precision):
    """The twin's gradients, on rows of 64 whose scores are all near -128 in the first layer."""
    model = new_model()
    attention = model.encoder.layer[0].attention.self
    with torch.no_grad():
        attention.query.bias.fill_(4), attention.key.bias.fill_(-4)
    exact, twin = copy.deepcopy(model).double(), optimize(model.to(device), training=True)
    require_every_step(twin)
    weights = torch.randn(3, 64, 256)
    for each, place in ((exact, "cpu"), (twin, torch.device(device).type)):
        with torch.autocast(place, torch.bfloat16, each is twin and precision == "bfloat16"):
            hidden = each(**new_batch([64, 40, 9], each.device))[0]
        (hidden * weights.to(hidden)).sum().backward()
    found, expected = (
        torch.cat([x.grad.flatten() for x in each.encoder.parameters()]) for each in (twin, exact)
    )
    return error(found, expected)


def checks(device):
    """(what, a function that gives the error, its bound)"""
    yield "the plain model", partial(inference, device, None), BOUNDS["float32"]
    for precision, bound in BOUNDS.items():
        if precision != "float16" or device != "cpu":
            yield f"optimize, {precision}", partial(inference, device, precision), bound
    for precision in ("float16", "bfloat16") if device != "cpu" else ():
        measure = partial(inference, device, precision, compile=True)
        yield f"optimize, {precision}, compiled", measure, BOUNDS[precision]
    yield "the twin's gradients, float32", partial(training, device, "float32"), 1e-4
    yield "the twin's gradients, bfloat16", partial(training, device, "bfloat16"), 0.1


def suite(device):
    """Print a table, and return whether all passed."""
    rows = []
    for what, measure, bound in checks(device):
        try:
            found = measure().item()
            rows.append([what, f"{found:.1e}", f"{bound:g}", "ok" if found <= bound else "FAILED"])
        except Exception as problem:  # the other checks still tell something
            rows.append([what, describe(problem), f"{bound:g}", "FAILED"])
    print_table("Against float64 on the CPU", ["", "relative error", "bound", ""], rows)
    return all(row[-1] == "ok" for row in rows)
