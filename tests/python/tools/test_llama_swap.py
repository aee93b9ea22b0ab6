"""A transformers model on the library's operators, against the same model as it comes."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from op_testing import each, whole

pytestmark = pytest.mark.modes("cpu", "cuda")

MASKS = {
    "none": [[1] * 9] * 2,
    "right": [[1] * 9, [1] * 5 + [0] * 4],
    "left": [[0] * 3 + [1] * 6, [1] * 9],
    "holes": [[1, 1, 0, 0, 1, 1, 0, 1, 1], [0, 1, 0, 1, 1, 1, 1, 1, 1]],
}


def models(device, **options):
    """The stock model and ours. Importing transformers takes seconds, so it waits until here."""
    from transformers import LlamaConfig, LlamaForCausalLM

    from examples.llama_swap import swap

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=101,
        hidden_size=128,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        tie_word_embeddings=True,
        pad_token_id=0,
        eos_token_id=None,
        **options,
    )
    stock = LlamaForCausalLM(config).to(device)
    return stock, swap(copy.deepcopy(stock))


def batch(device, mask="none"):
    ids = whole(device, 2, 9, low=1, high=101, dtype=torch.int64)
    return {"input_ids": ids, "attention_mask": torch.tensor(MASKS[mask], device=device)}


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def train(model, inputs, **options):
    result = model(**inputs, labels=inputs["input_ids"], **options)
    result.loss.backward()
    return result.loss, result.logits, {name: p.grad for name, p in model.named_parameters()}


@each("mask", *MASKS)
def test_logits_loss_and_gradients(device, mask):
    stock, ours = models(device)
    assert_close(train(ours, batch(device, mask)), train(stock, batch(device, mask)))


def test_biases_checkpointing_and_a_loss_over_several_batches(device):
    results = []
    for model in models(device, mlp_bias=True, attention_bias=True):
        model.gradient_checkpointing_enable()
        results.append(train(model, batch(device), num_items_in_batch=40, use_cache=False))
    assert_close(*results)


def test_our_operators_do_the_work(device):
    names = set()

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.add(op._opname)
            return op(*args, **kwargs or {})

    model = models(device)[1]
    with Log():
        train(model, batch(device))
    assert {f"_{n}_backward" for n in ("norm", "swiglu", "cross_entropy")} <= names
    assert names & {"_attention_backward", "_attention_backward_in_order"}
    assert not [n for n in names if n in ("mm", "addmm", "silu", "rsqrt") or "softmax" in n]


@each("mask", "none", "left")
@each("cache", "dynamic", "static")
def test_generating_with_a_cache(device, mask, cache):
    options = {"max_new_tokens": 6, "cache_implementation": cache, "disable_compile": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    want, got = (m.eval().generate(**batch(device, mask), **options) for m in models(device))
    assert torch.equal(got.sequences, want.sequences)
    assert_close(got.logits, want.logits)


def test_several_tokens_after_a_cache(device):
    from transformers import DynamicCache

    stock, ours = models(device)
    ids = batch(device)["input_ids"]
    # The name of the cache differs between releases.
    cache = {k: v for k, v in ours(ids[:, :4]).items() if isinstance(v, DynamicCache)}
    assert_close(ours(ids[:, 4:], **cache).logits, stock(ids).logits[:, 4:])


def test_what_the_operator_cannot_do_is_refused(device):
    ids, ours = batch(device)["input_ids"], models(device)[1]
    packed = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]] * 2, device=device)
    with pytest.raises(NotImplementedError, match="Packed sequences"):
        ours(ids, position_ids=packed, use_cache=False)
    with pytest.raises(NotImplementedError, match="must be boolean"):
        ours(ids, attention_mask=torch.zeros(2, 1, 9, 9, device=device))
    with pytest.raises(NotImplementedError, match="no dropout"):
        models(device, attention_dropout=0.1)[1](ids)


@pytest.mark.full
def test_the_pretrained_model(device, capsys):
    """The example itself fails unless the tokens are the same, and the losses within 1e-3."""
    from examples import pretrained_model

    pretrained_model.main(["--device", device])
    assert "Largest difference of a loss" in capsys.readouterr().out
