"""Trains two small networks, with the optimiser's step compiled too, and times a step on each backend.

python benchmarks/training.py [--steps N] [--backends eager,inductor,tileweld]
"""

from __future__ import annotations

import argparse
import statistics
import time

import torch
from torch import nn

BATCHES = (16, 12, 20, 9)


class Transformer(nn.Module):
    def __init__(self, width=128, layers=2, length=64, tokens=256):
        super().__init__()
        self.length, self.tokens = length, tokens
        self.embed, self.positions = nn.Embedding(tokens, width), nn.Parameter(torch.randn(length, width) * 0.1)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, tokens)

    def forward(self, ids, labels):
        x = self.embed(ids) + self.positions
        for block in self.blocks:
            x = block(x)
        return nn.functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1), labels.flatten())

    def batch(self, size):
        ids = torch.randint(self.tokens, (size, self.length))
        return ids, (ids * 7 + 1) % self.tokens

    def optimiser(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3, eps=1e-6)


class Block(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class ConvNet(nn.Module):
    def __init__(self, width=32, side=32):
        super().__init__()
        self.side = side
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(width, 2 * width, 3, 2, 1, bias=False), nn.BatchNorm2d(2 * width), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 10)),
        )

    def forward(self, images, labels):
        return nn.functional.cross_entropy(self.layers(images), labels)

    def batch(self, size):
        labels = torch.randint(10, (size,))
        return torch.randn(size, 3, self.side, self.side) + labels.view(-1, 1, 1, 1) / 3, labels

    def optimiser(self):
        return torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.9)


class Trainer:
    """Its weights and its batches follow from a seed, whatever the backend."""

    def __init__(self, make, backend):
        torch.manual_seed(0)
        self.model = make()
        self.batches = [self.model.batch(size) for size in BATCHES * 3]
        self.optimiser = self.model.optimiser()
        self.loss, self.update, self.steps = self.model, self.optimiser.step, 0
        if backend != "eager":
            options = {"strict": True} if backend == "tileweld" else None
            self.loss = torch.compile(self.model, backend=backend, fullgraph=True, options=options)
            self.update = torch.compile(self.optimiser.step, backend=backend, options=options)
            for tensor in (x for batch in self.batches for x in batch):
                torch._dynamo.mark_dynamic(tensor, 0)

    def step(self):
        self.optimiser.zero_grad()
        loss = self.loss(*self.batches[self.steps % len(self.batches)])
        loss.backward()
        self.update()
        self.steps += 1
        return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=24, help="in each of five rounds")
    parser.add_argument("--backends", default="eager,inductor,tileweld")
    args = parser.parse_args()
    for make in Transformer, ConvNet:
        trainers = {backend: Trainer(make, backend) for backend in args.backends.split(",")}
        rounds = {backend: [] for backend in trainers}
        for _ in range(6):
            for backend, trainer in trainers.items():
                start = time.perf_counter()
                for _ in range(args.steps):
                    trainer.step()
                rounds[backend].append((time.perf_counter() - start) / args.steps)
        print(make.__name__, *(f"{name} {1e3 * statistics.median(times[1:]):.1f} ms" for name, times in rounds.items()))


if __name__ == "__main__":
    main()
