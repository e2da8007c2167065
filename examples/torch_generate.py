"""Generates text with a Llama-family model that is split over the ranks, and prints its speed.

    pip install transformers
    torchrun --standalone --nproc-per-node 2 examples/torch_generate.py [--backend gloo]

Each rank keeps some attention heads, a slice of each MLP and a slice of the vocabulary. A token
then costs two small all-reduces a layer and one all-gather, so it is latency that counts.
"""

import argparse
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Generate text with tensor parallelism.")
    parser.add_argument("--backend", default="mccl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=64)
    arguments = parser.parse_args()
    if arguments.tokens < 2 or not arguments.prompt:
        parser.error("--tokens must be at least 2, and --prompt must not be empty")
    return arguments


def my_share(indices: Tensor) -> Tensor:
    return indices.tensor_split(dist.get_world_size())[dist.get_rank()]


def keep_outputs(linear: nn.Linear, rows: Tensor) -> None:
    linear.weight = nn.Parameter(linear.weight[rows])
    if linear.bias is not None:
        linear.bias = nn.Parameter(linear.bias[rows])


def keep_inputs(linear: nn.Linear, columns: Tensor) -> None:
    """Each rank now computes a term of the layer's output, which an all-reduce sums."""
    linear.weight = nn.Parameter(linear.weight[:, columns].contiguous())
    if linear.bias is not None and dist.get_rank() > 0:
        linear.bias.zero_()
    linear.register_forward_hook(lambda _module, _inputs, output: dist.all_reduce(output))


def split_attention(attention: Any, heads: int) -> None:
    # Heads that share a key stay together, unless ranks outnumber keys: then each gets a copy.
    sharing = attention.num_key_value_groups
    together = sharing if dist.get_world_size() <= heads // sharing else 1
    mine = my_share(torch.arange(heads).view(-1, together))
    rows = torch.arange(heads * attention.head_dim).view(heads, -1)
    keep_outputs(attention.q_proj, rows[mine].flatten())
    for projection in (attention.k_proj, attention.v_proj):
        keep_outputs(projection, rows[mine[:, 0] // sharing].flatten())
    keep_inputs(attention.o_proj, rows[mine].flatten())
    attention.num_key_value_groups = together


def split_model(model: Any) -> None:
    config = model.config
    if config.model_type not in ("llama", "mistral", "qwen2"):
        raise SystemExit(f"this example splits Llama-family models, not {config.model_type}")
    if dist.get_world_size() > config.num_attention_heads:
        raise SystemExit(f"this model has heads for {config.num_attention_heads} ranks at most")
    neurons = my_share(torch.arange(config.intermediate_size))
    for layer in model.model.layers:
        split_attention(layer.self_attn, config.num_attention_heads)
        keep_outputs(layer.mlp.gate_proj, neurons)
        keep_outputs(layer.mlp.up_proj, neurons)
        keep_inputs(layer.mlp.down_proj, neurons)
    keep_outputs(model.lm_head, my_share(torch.arange(config.vocab_size)))


def next_token(model: Any, tokens: list[int], cache: Any) -> tuple[int, Any]:
    output = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True, logits_to_keep=1)
    logits = torch.empty(model.config.vocab_size)
    dist.all_gather(list(logits.tensor_split(dist.get_world_size())), output.logits.flatten())
    return int(logits.argmax()), output.past_key_values


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group(arguments.backend)
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    split_model(model)

    token, cache = next_token(model, tokenizer.encode(arguments.prompt), None)
    generated = [token]
    start = time.perf_counter()
    while len(generated) < arguments.tokens:
        token, cache = next_token(model, [token], cache)
        generated.append(token)
    speed = (len(generated) - 1) / (time.perf_counter() - start)

    if dist.get_rank() == 0:
        print(arguments.prompt + tokenizer.decode(generated))
        print(f"{arguments.backend} on {dist.get_world_size()} ranks: {speed:.1f} tokens/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
