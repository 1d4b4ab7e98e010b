"""The model call: token ids in, last hidden state out. Tokenizing and padding are not timed."""

import contextlib
import importlib.util
import logging
import multiprocessing
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import minibert
from bench.ceiling import bare_multiplications
from bench.race import Attempt, Contestant, race
from minibert.base.defaults import BERT, CHECKPOINTS

SORTED_BATCH_SIZES = {"cpu": (1, 2, 4, 8, 16, 32), "cuda": (16, 64, 256)}
OPENVINO = [  # a row's name, the module that it needs, its file, and the precision of its floats
    ("float32", "openvino", "plain.onnx", "f32"),
    ("bfloat16", "openvino", "plain.onnx", "bf16"),
    ("`nncf.compress_weights`, float32", "nncf", "compress_weights.xml", "f32"),
    ("`nncf.compress_weights`, bfloat16", "nncf", "compress_weights.xml", "bf16"),
    ("`nncf.quantize`", "nncf", "quantize.xml", None),  # OpenVINO chooses for the processor
]


def attempt(rows, size, in_order, call, prepare=lambda batch: batch, to_numpy=np.asarray):
    """Run `call` on padded batches of `size` rows, in file order or sorted by length."""
    order = sorted(range(len(rows)), key=lambda index: 0 if in_order else len(rows[index]))
    groups = [order[at : at + size] for at in range(0, len(rows), size)]
    batches = []
    for group in groups:
        width = max(len(rows[index]) for index in group)
        ids = np.array([rows[index] + [-1] * (width - len(rows[index])) for index in group])
        mask = (ids >= 0).astype(np.int64)
        batches.append(prepare({"input_ids": ids * mask, "attention_mask": mask}))

    def token_vectors(outputs):
        of_row = {
            i: row
            for g, out in zip(groups, outputs, strict=True)
            for i, row in zip(g, to_numpy(out), strict=True)
        }
        return np.concatenate([of_row[index][: len(row)] for index, row in enumerate(rows)])

    return Attempt(lambda: [call(batch) for batch in batches], token_vectors)


def best_sorted(rows, device, *how):
    """An attempt for each batch size that could be the fastest."""
    mean_length = sum(map(len, rows)) / len(rows)
    sizes = [
        n for n in SORTED_BATCH_SIZES[device] if device != "cpu" or 128 <= n * mean_length <= 2048
    ]
    return [attempt(rows, size, False, *how) for size in {min(n, len(rows)) for n in sizes or [1]}]


def in_torch(library, name, precision, batching, device, compile=False, auto="AutoModel"):
    """With no precision, it is the library's float32 model with attention written out."""
    import torch

    if library == "transformers":
        import transformers

        options = (
            {"dtype": getattr(torch, precision)} if precision else {"attn_implementation": "eager"}
        )
        model = getattr(transformers, auto).from_pretrained(name, **options).to(device)
        model = torch.compile(model, mode="reduce-overhead") if compile else model
    else:
        model = getattr(minibert, auto).from_pretrained(name).to(device)
        model = minibert.optimize(model, precision, compile=compile) if precision else model

    @torch.inference_mode()
    def call(batch):
        hidden = model(**batch)[0]
        if compile and library == "transformers":  # its next CUDA graph overwrites the result
            hidden = hidden.clone()
        if hidden.is_cuda:
            torch.cuda.synchronize(device)
        return hidden

    how = (
        call,
        lambda batch: {k: torch.from_numpy(x).to(device) for k, x in batch.items()},
        lambda x: x.float().cpu().numpy(),
    )
    if batching == "sorted":
        return lambda rows: best_sorted(rows, torch.device(device).type, *how)
    return lambda rows: [attempt(rows, 32 if batching == "in order" else len(rows), True, *how)]


def in_onnx_runtime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda rows: best_sorted(rows, "cpu", lambda batch: session.run(None, batch)[0])


def in_openvino(path, precision, threads, streams):
    """With one stream all cores share a batch. With several, each works on a batch of its own."""
    import openvino

    options = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    if precision:
        options["INFERENCE_PRECISION_HINT"] = precision
    model = openvino.Core().compile_model(path, "CPU", options)
    if streams == 1:
        request = model.create_infer_request()
        return lambda rows: best_sorted(rows, "cpu", lambda batch: request.infer(batch)[0])
    queue = openvino.AsyncInferQueue(model, streams)
    queue.set_callback(lambda request, box: box.append(request.get_output_tensor(0).data.copy()))

    def start(batch):
        queue.start_async(batch, box := [])
        return box

    def finish(run):
        boxes = run()
        queue.wait_all()
        return [output for (output,) in boxes]

    return lambda rows: [
        each._replace(run=partial(finish, each.run)) for each in best_sorted(rows, "cpu", start)
    ]


def compress(folder, calibration_rows):
    """NNCF's two kinds of int8: the weights alone, and the activations too, with fixed scales."""
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)

    def read():
        return openvino.Core().read_model(folder / "plain.onnx")

    ids = [np.array([row]) for row in calibration_rows]
    data = nncf.Dataset([{"input_ids": x, "attention_mask": np.ones_like(x)} for x in ids])
    with contextlib.redirect_stdout(sys.stderr):
        models = {
            "compress_weights": nncf.compress_weights(read()),
            "quantize": nncf.quantize(read(), data, model_type=nncf.ModelType.TRANSFORMER),
        }
    for method, model in models.items():
        openvino.save_model(model, folder / f"{method}.xml", compress_to_fp16=False)


def export(name, auto, folder, calibration_rows):
    """Write the model as ONNX, and what ONNX Runtime's and OpenVINO's tools make of that."""
    import torch
    import transformers

    warnings.simplefilter("ignore")
    bert = getattr(transformers, auto).from_pretrained(name)

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = bert

        def forward(self, input_ids, attention_mask):
            return self.bert(input_ids=input_ids, attention_mask=attention_mask)[0]

    names, example = ["input_ids", "attention_mask"], torch.ones(2, 8, dtype=torch.long).tril(5)
    axes = {each: {0: "batch", 1: "length"} for each in names}
    plain, fused = str(folder / "plain.onnx"), str(folder / "fused.onnx")
    torch.onnx.export(
        FirstOutput().eval(),
        (example, example.clone()),
        plain,
        input_names=names,
        dynamic_axes=axes,
        dynamo=False,
    )
    if importlib.util.find_spec("nncf"):
        compress(folder, calibration_rows)
    if importlib.util.find_spec("onnxruntime"):
        import onnx
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(
            plain, "bert", bert.config.num_attention_heads, bert.config.hidden_size
        ).save_model_to_file(fused)
        quantize_dynamic(
            fused, folder / "int8.onnx", extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
        )


def text_suite(title, name, texts, settings):
    on_cpu = settings.device == "cpu"
    scale = 1 if on_cpu else 8
    encode = partial(minibert.BertTokenizer.from_pretrained(name).encode, truncation=True)
    long_rows = [" ".join(texts.paragraphs[-at - 9 : -at]) for at in range(1, 5 if on_cpu else 65)]
    workloads = {
        "one sentence of 16 tokens": encode(texts.paragraphs[-1:], max_length=16),
        "128 sentences": encode(texts.sentences[-128:]),
        f"{32 * scale} paragraphs": encode((texts.paragraphs * 2)[-32 * scale :]),
        f"{len(long_rows)} × 512 tokens": encode(long_rows),
    }

    race_models(title, name, workloads, settings)


def random_suite(settings):
    """bert-base with random weights on random ids, so that it needs no data and no network."""
    ids = np.random.default_rng(0)
    # A long tail, as the lengths of real texts have.
    ragged = ids.lognormal(0, 0.45, 256)
    ragged = np.diff((ragged.cumsum() / ragged.sum() * 30_000).round().astype(int), prepend=0)
    shapes = {"1 × 16": [16], "256 ragged rows, 30,000 tokens": ragged, "64 × 512": [512] * 64}
    workloads = {
        title: [ids.integers(1, 30_000, length).tolist() for length in lengths]
        for title, lengths in shapes.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        minibert.BertModel(minibert.BertConfig()).save_pretrained(folder)
        race_models("bert-base, random weights", folder, workloads, settings)


def torch_contestant(label, name, precision, batching, settings, **options):
    library = "minibert" if "minibert" in label else "transformers"
    load = partial(in_torch, library, name, precision, batching, settings.device, **options)
    return Contestant(label, library, load)


@contextlib.contextmanager
def exported_peers(name, calibration_rows, settings, auto="AutoModel"):
    """The contestants that run an exported model: those in float32, and those in fewer bits."""
    exact, rounding = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if settings.device == "cpu" and all(
            map(importlib.util.find_spec, ("onnx", "transformers"))
        ):
            exporter = multiprocessing.get_context("spawn").Process(
                target=export, args=(name, auto, folder, calibration_rows)
            )
            exporter.start()
            exporter.join()
            for group, label, file in ((exact, "float32", "fused"), (rounding, "int8", "int8")):
                load = partial(in_onnx_runtime, folder / f"{file}.onnx", settings.threads)
                group.append(Contestant(f"ONNX Runtime {label}", "onnxruntime", load))
            for label, needs, file, hint in OPENVINO:
                load = partial(in_openvino, folder / file, hint, settings.threads)
                for streams in sorted({1, settings.threads}):
                    row = f"OpenVINO {label}" + f", {streams} streams" * (streams > 1)
                    group = exact if label == "float32" else rounding
                    group.append(Contestant(row, needs, partial(load, streams)))
        yield exact, rounding


def race_models(title, name, workloads, settings):
    """Two races, because all these processes together would need over 24 GB."""
    import torch

    from minibert.speed import onednn

    on_cpu = settings.device == "cpu"

    def contestant(label, precision, batching, **options):
        return torch_contestant(label, name, precision, batching, settings, **options)

    def ours(precision):
        yield contestant(f"**minibert** {precision}", precision, "whole")
        yield contestant(f"**minibert** {precision}, compiled", precision, "whole", compile=True)
        if on_cpu and onednn.suits(getattr(torch, precision)):
            load = partial(bare_multiplications, name, precision)
            yield Contestant(f"ceiling, {precision}", "minibert", load)

    first = contestant("transformers float32, sorted", "float32", "sorted")
    half, other = ("bfloat16", "int8") if on_cpu else ("float16", "bfloat16")
    compiled = contestant(f"transformers {half}, sorted, compiled", half, "sorted", compile=True)
    calibration_rows = [row for rows in workloads.values() for row in rows[:32]]
    with exported_peers(name, calibration_rows, settings) as (exact, rounding):
        in_float32 = [
            contestant("transformers float32, file order", "float32", "in order"),
            contestant("transformers eager, file order", None, "in order"),
            *exact,
            contestant("**minibert** plain, file order", None, "in order"),
            *ours("float32"),
        ]
        race(f"{title} in float32", [first, *in_float32], workloads, settings)
        in_fewer_bits = [
            contestant(f"transformers {half}, sorted", half, "sorted"),
            *(rounding if on_cpu else [compiled]),
            *ours(half),
            *ours(other),
        ]
        race(f"{title} in fewer bits", [first, *in_fewer_bits], workloads, settings)


bert_base = partial(text_suite, "bert-base", BERT)
minilm = partial(text_suite, "MiniLM-L6", CHECKPOINTS["Embedder"])
