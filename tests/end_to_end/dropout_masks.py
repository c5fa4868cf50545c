"""Makes torch drop the values that Partita drops, so that gradients with dropout can be compared."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy
import torch

GOLDEN = 0x9E3779B97F4A7C15


def random_bits(stream, position):
    bits = (stream + (position + 1) * GOLDEN) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def mix(bits):
    bits = (bits ^ bits >> 16) * numpy.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * numpy.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def kept(stream, site, rate, heads, tokens, columns):
    keys = numpy.array([random_bits(stream, position) % 2**32 for position in range(tokens)], numpy.uint32)
    rows = mix(keys ^ mix(site << 16 | numpy.arange(heads, dtype=numpy.uint32))[:, None])
    column = numpy.arange(columns, dtype=numpy.uint32)
    bits = mix(rows[..., None] + column // 2 * numpy.uint32(GOLDEN >> 32))
    return torch.from_numpy((bits >> column % 2 * 16 & 0xFFFF) >= int(rate * 65536))


@contextmanager
def partitas_masks(model, seed, step, place):
    """For one forward pass of one row. A stack's dropouts are numbered as torch comes to them."""
    row = random_bits(random_bits(seed, step), place)
    state = {"stream": random_bits(row, 1), "site": 0}
    attend = torch.nn.functional.scaled_dot_product_attention

    def dropout(values, p=0.5, training=True, inplace=False):
        if p == 0 or not training:
            return values
        heads = values.numel() // values.shape[-2] // values.shape[-1]
        mask = kept(state["stream"], state["site"], p, heads, *values.shape[-2:])
        state["site"] += 1
        return values * mask.view(values.shape).to(values.device) / (1 - p)

    def attend_with_dropout(query, key, value, attn_mask=None, dropout_p=0.0, **options):
        # With the identity for values, attention gives its weights.
        identity = torch.eye(key.shape[2]).to(key).expand(*key.shape[:2], -1, -1)
        weights = attend(query, key, identity, attn_mask, **options)
        return dropout(weights, dropout_p) @ value.repeat_interleave(query.shape[1] // value.shape[1], dim=1)

    with ExitStack() as stack:
        stack.enter_context(patch("torch.nn.functional.dropout", dropout))
        stack.enter_context(patch("torch.nn.functional.scaled_dot_product_attention", attend_with_dropout))
        for index, module in enumerate([model.get_encoder(), model.get_decoder()] * model.config.is_encoder_decoder):
            start = {"stream": random_bits(row, index), "site": 0}
            stack.enter_context(module.register_forward_pre_hook(lambda *_, start=start: state.update(start)))
        yield
