"""The twin of ours_transformer.py, with one product for q, k and v, `scaled_dot_product_attention` and fused AdamW."""

from typing import Any

import numpy as np
import torch
from torch import nn
from transformer_sizes import LEARNING_RATE, TRANSFORMERS, WEIGHT_DECAY, Sizes

from peers import Job, Runner


class Block(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(sizes.dropout)

    def forward(self, x: torch.Tensor) -> Any:
        q, k, v = (y.unflatten(2, (self.sizes.heads, -1)).transpose(1, 2) for y in self.qkv(self.norm1(x)).chunk(3, 2))
        rate = self.sizes.dropout if self.training else 0.0
        y = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=not self.sizes.classes)
        x = x + self.drop(self.output(y.transpose(1, 2).flatten(2)))
        return x + self.drop(self.down(nn.functional.gelu(self.up(self.norm2(x)))))


class Transformer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.pools = sizes.classes is not None
        self.tokens = nn.Embedding(sizes.tokens, sizes.width)
        self.positions = nn.Parameter(torch.empty(sizes.steps, sizes.width))
        self.blocks = nn.Sequential(*(Block(sizes) for _ in range(sizes.blocks)))
        self.norm, self.head = nn.LayerNorm(sizes.width), nn.Linear(sizes.width, sizes.classes or sizes.tokens)

    def forward(self, ids: torch.Tensor) -> Any:
        x = self.norm(self.blocks(self.tokens(ids) + self.positions))
        return self.head(x.mean(1) if self.pools else x)


def _our_weight(ours: Any, name: str) -> Any:
    path = f"net/{name}".replace("blocks.", "block").replace(".", "/").replace("/output/", "/attention/output/")
    if "/qkv/" in path:
        return np.concatenate([ours[path.replace("qkv", f"attention/{part}")].T for part in ("query", "key", "value")])
    if "norm" in path:
        return ours[path.replace("weight", "gamma").replace("bias", "beta")]
    return ours[path] if name in ("positions", "tokens.weight") else ours[path].T


def prepare(job: Job, variant: str, device: str) -> Runner:
    model = Transformer(TRANSFORMERS[job.workload]).to(device)
    x, y = torch.from_numpy(job.x), torch.from_numpy(job.y)
    with torch.no_grad(), np.load(job.folder / "weights.npz") as ours:
        for name, value in model.named_parameters():
            value.copy_(torch.from_numpy(_our_weight(ours, name)))
        scores = model.eval()(x[:2].to(device)).cpu().numpy()
    adamw = torch.optim.AdamW(model.train().parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def forward() -> Any:
        return nn.functional.cross_entropy(model(x.to(device)).flatten(0, -2), y.to(device).flatten())

    run = torch.compile(forward) if variant == "compile" else forward
    if job.precision == "bfloat16":
        run = torch.autocast(device, torch.bfloat16)(run)

    def train() -> object:
        adamw.zero_grad()
        cost = run()
        cost.backward()
        adamw.step()
        return cost.item()

    return Runner(scores[:, -1] if scores.ndim == 3 else scores, train)
