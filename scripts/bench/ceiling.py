"""The ceiling: as much arithmetic as a workload needs, as bare matrix multiplications."""

from bench.race import Attempt

ROWS = 1024  # in one multiplication; more are no faster


def bare_multiplications(name, precision):
    """No bias, GELU, softmax, LayerNorm or rounding. Attention counts as so many more rows."""
    import torch

    from minibert import BertConfig
    from minibert.speed import onednn
    from minibert.speed.frozen import FrozenWeight

    config, dtype = BertConfig.from_pretrained(name), getattr(torch, precision)
    narrow, wide = config.hidden_size, config.intermediate_size
    shapes = [(3 * narrow, narrow), (narrow, narrow), (wide, narrow), (narrow, wide)]

    def multiplier(shape):
        weight = torch.randint(-127, 128, shape).to(dtype)
        if dtype != torch.int8:
            return FrozenWeight(weight, dtype).linear
        weight, scales = onednn.prepack(weight), torch.ones(shape[0])
        zeros = torch.zeros(shape[0], dtype=torch.long)
        return lambda x: onednn.int8_linear(x, weight, scales, zeros)

    def operand(count, width):
        x = torch.randn(count, width)
        return onednn.quantize_rows(x)[0] if dtype == torch.int8 else x.to(dtype)

    # Each layer has weights of its own, because on few rows the time goes to reading them.
    multipliers = [(multiplier(shape), shape[1]) for shape in shapes * config.num_hidden_layers]

    def attempts(rows):
        per_row = sum(outputs * inputs for outputs, inputs in shapes)
        count = round(sum(len(row) + 2 * len(row) ** 2 * narrow / per_row for row in rows))
        parts = -(-count // ROWS)
        operands = {width: operand(round(count / parts), width) for width in (narrow, wide)}

        def run():
            for multiply, width in multipliers * parts:
                multiply(operands[width])

        return [Attempt(run, lambda _: None)]

    return attempts
