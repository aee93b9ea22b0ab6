"""Generates with a pretrained model and fine-tunes it, as it comes and on `torch.ops.tile`.

Run it with `python -m examples.pretrained_model`. It downloads the model, about 270 MB.
"""

import argparse
import copy
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from .llama_swap import swap

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The three primary colours are"
TEXTS = [
    "A tile kernel is written once, and runs on a processor or on a graphics card.",
    "Each program loads a tile, computes on it, and stores the result.",
]
LOSS_TOLERANCE = 1e-3


def generate(model: Any, prompt: dict[str, Tensor], count: int) -> Tensor:
    return model.eval().generate(**prompt, max_new_tokens=count, do_sample=False)


def fine_tune(model: Any, batch: dict[str, Tensor], steps: int) -> list[float]:
    """The loss before each step."""
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-5, fused=True)
    losses = []
    for _ in range(steps):
        loss = model(**batch, labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a Llama model's name or folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args(arguments)

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    stock: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    models = {"stock": stock.to(options.device), "torch-tile": swap(copy.deepcopy(stock))}

    prompt = tokenizer(PROMPT, return_tensors="pt").to(options.device)
    tokens = [generate(model, prompt, options.tokens)[0].tolist() for model in models.values()]
    for name, each in zip(models, tokens, strict=True):
        print(f"{name:>10}: {tokenizer.decode(each)!r}")
    if tokens[0] != tokens[1]:
        raise SystemExit("The continuations differ.")

    batch = tokenizer(TEXTS, return_tensors="pt", padding=True).to(options.device)
    losses = [fine_tune(model, batch, options.steps) for model in models.values()]
    for name, each in zip(models, losses, strict=True):
        print(f"{name:>10}: loss", *(f"{loss:.5f}" for loss in each))
    differences = [abs(theirs - ours) for theirs, ours in zip(*losses, strict=True)]
    print(f"Largest difference of a loss: {max(differences, default=0.0):.1e}")
    if not all(difference <= LOSS_TOLERANCE for difference in differences):
        raise SystemExit("The losses differ.")


if __name__ == "__main__":
    main()
