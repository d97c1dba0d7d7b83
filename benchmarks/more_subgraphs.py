"""A second suite of memory-bound subgraphs, of the same kinds as the first: `race.py --source more_subgraphs`."""

import torch
from workloads import Input, subgraph


def norm_gelu(x, weight, bias):
    return torch.nn.functional.gelu(torch.nn.functional.layer_norm(x, (768,), weight, bias), approximate="tanh")


def group_norm_silu(x, weight, bias):
    groups = x.reshape(x.shape[0], 8, -1)
    centred = groups - groups.mean(-1, keepdim=True)
    y = (centred * (centred.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).reshape(x.shape) * weight + bias
    return y * y.sigmoid()


def batch_statistics(x, weight):
    mean = x.mean((0, 2, 3), keepdim=True)
    variance = (x - mean).pow(2).mean((0, 2, 3), keepdim=True)
    return ((x - mean) * (variance + 1e-5).rsqrt() * weight).relu(), mean, variance


def norm_backward(x, gradient, weight):
    centred = x - x.mean(-1, keepdim=True)
    scale = (centred.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()
    unit, g = centred * scale, gradient * weight
    result = scale * (g - g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True))
    return result, (gradient * unit).sum(0), gradient.sum(0)


def channel_softmax(x):
    return x.softmax(1)


def cross_entropy(logits, labels):
    return -logits.log_softmax(-1).gather(1, labels).mean()


def clip_by_norm(x):
    # Rows first: as one sum of millions of terms, ONNX Runtime, the race's oracle, is off by 2e-4.
    return x * (1.0 / (x.pow(2).sum(-1).sum().sqrt() + 1e-6)).clamp(max=1.0)


def lion(weight, gradient, momentum):
    return weight - 1e-4 * (
        torch.tanh(0.9 * momentum + 0.1 * gradient) + 0.1 * weight
    ), 0.99 * momentum + 0.01 * gradient


def heat(u):
    middle = u[1:-1, 1:-1]
    return middle + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * middle)


def sobel(image):
    p = torch.nn.functional.pad(image, (1, 1, 1, 1))
    across = p[:, :, 2:] - p[:, :, :-2]
    down = p[:, 2:] - p[:, :-2]
    x = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    y = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return (x * x + y * y).sqrt()


def symmetrise(x):
    return (x + x.T) * 0.5


def to_channels_last(x, scale):
    return (x * scale).relu().permute(0, 2, 3, 1).contiguous()


def pixel_shuffle(x):
    return torch.nn.functional.pixel_shuffle(x, 2).clamp(-1, 1)


def to_pixels(x):
    return ((x * 0.25 + 0.5).clamp(0, 1) * 255).permute(0, 2, 3, 1).contiguous()


def nearest_distance(a, b):
    return (a[:, None] - b[None]).pow(2).sum(-1).amin(1).sqrt()


def gaussian_kernel(a, b):
    return (-(a[:, None] - b[None]).pow(2).sum(-1)).exp()


def decode_boxes(deltas, anchors):
    centre = deltas[:, :2] * 0.1 * anchors[:, 2:] + anchors[:, :2]
    half = (deltas[:, 2:] * 0.2).exp() * anchors[:, 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def unit_normals(a, b):
    c = torch.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)
    return c / (c.pow(2).sum(-1, keepdim=True) + 1e-9).sqrt()


def small_products(a, b):
    return (a[:, :, :, None] * b[:, None]).sum(2)


def interleaved_rope(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


def mean_pool(x, mask):
    weights = mask[..., None].float()
    pooled = (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
    return pooled / pooled.pow(2).sum(-1, keepdim=True).sqrt()


def embed(tokens, table, positions):
    x = table[tokens] + positions
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


def best_class(scores):
    return scores.argmax(-1), scores.amax(-1).sigmoid()


def causal_softmax(scores):
    order = torch.arange(scores.shape[-1])
    return (scores * 0.125).masked_fill(order[None] > order[:, None], float("-inf")).softmax(-1)


def row_scales(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return x / scale, scale


def n(*dims, fill="normal"):
    return Input(("n", *dims), fill)


WORKLOADS = {
    "norm_gelu": subgraph(norm_gelu, 16, 8192, x=n(768), weight=Input((768,)), bias=Input((768,))),
    "group_norm_silu": subgraph(
        group_norm_silu, 1, 32, x=n(64, 48, 48), weight=Input((64, 1, 1)), bias=Input((64, 1, 1))
    ),
    "batch_statistics": subgraph(batch_statistics, 2, 128, x=n(48, 28, 28), weight=Input((48, 1, 1))),
    "norm_backward": subgraph(norm_backward, 16, 4096, x=n(1024), gradient=n(1024), weight=Input((1024,))),
    "channel_softmax": subgraph(channel_softmax, 1, 64, x=n(21, 64, 64)),
    "cross_entropy": subgraph(cross_entropy, 2, 256, logits=n(32000), labels=n(1, fill="tokens")),
    "clip_by_norm": subgraph(clip_by_norm, 20, 6007, x=n(1001)),
    "lion": subgraph(lion, 10_000, 4_000_001, weight=n(), gradient=n(), momentum=n()),
    "heat": subgraph(heat, 100, 2500, u=n("n")),
    "sobel": subgraph(sobel, 1, 64, image=n(240, 320)),
    "symmetrise": subgraph(symmetrise, 100, 2500, x=n("n")),
    "to_channels_last": subgraph(to_channels_last, 1, 32, x=n(64, 56, 56), scale=Input((64, 1, 1))),
    "pixel_shuffle": subgraph(pixel_shuffle, 1, 32, x=n(12, 112, 112)),
    "to_pixels": subgraph(to_pixels, 1, 32, x=n(3, 224, 224)),
    "nearest_distance": subgraph(nearest_distance, 100, 3000, a=n(3), b=n(3)),
    "gaussian_kernel": subgraph(gaussian_kernel, 100, 2000, a=n(3), b=n(3)),
    "decode_boxes": subgraph(decode_boxes, 2000, 1_000_003, deltas=n(4), anchors=n(4, fill="positive")),
    "unit_normals": subgraph(unit_normals, 2000, 1_000_003, a=n(3), b=n(3)),
    "small_products": subgraph(small_products, 500, 400_000, a=n(3, 3), b=n(3, 3)),
    "interleaved_rope": subgraph(interleaved_rope, 8, 2048, x=n(32, 128), cos=n(1, 64), sin=n(1, 64)),
    "mean_pool": subgraph(mean_pool, 2, 128, x=n(128, 384), mask=n(128, fill="padded")),
    "embed": subgraph(embed, 16, 8192, tokens=n(fill="tokens"), table=Input((20000, 512)), positions=n(512)),
    "best_class": subgraph(best_class, 300, 100_000, scores=n(80)),
    "causal_softmax": subgraph(causal_softmax, 50, 777, scores=Input((12, "n", "n"))),
    "row_scales": subgraph(row_scales, 8, 2048, x=n(4096)),
}
