"""Generates text with a Llama-family model that is split over the ranks, and prints its speed.

    pip install transformers
    torchrun --standalone --nproc-per-node 2 examples/torch_generate.py [--backend gloo]

Each rank keeps some attention heads, a slice of each MLP and a slice of the vocabulary. A token
then costs two small all-reduces a layer and one all-gather, so latency is what counts, and the
all-reduces use torch.ops.mccl.all_reduce_. A long prompt sends much more at once. Between hosts, it
is processed with the fused products of mccl_torch.ops, which compute while the data travels.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

OVERLAP_MIN_TOKENS = 128  # A shorter prompt has too little arithmetic to hide a transfer behind.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Generate text with tensor parallelism.")
    parser.add_argument("--backend", default="mccl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument(
        "--overlap",
        action=argparse.BooleanOptionalAction,
        help="use the fused products for the prompt (default: for a long prompt on several hosts)",
    )
    arguments = parser.parse_args()
    if arguments.tokens < 2 or not arguments.prompt:
        parser.error("--tokens must be at least 2, and --prompt must not be empty")
    if arguments.overlap and arguments.backend != "mccl":
        parser.error("--overlap needs --backend mccl")
    return arguments


def my_share(indices: Tensor) -> Tensor:
    return indices.tensor_split(dist.get_world_size())[dist.get_rank()]


def keep_outputs(linear: nn.Linear, rows: Tensor) -> None:
    linear.weight = nn.Parameter(linear.weight[rows])
    if linear.bias is not None:
        linear.bias = nn.Parameter(linear.bias[rows])


def keep_inputs(linear: nn.Linear, columns: Tensor) -> None:
    """Each rank now computes one term of the output. The bias is added after the terms' sum."""
    linear.weight = nn.Parameter(linear.weight[:, columns].contiguous())


def add_bias(product: Tensor, linear: nn.Linear) -> Tensor:
    return product if linear.bias is None else product + linear.bias


def split_attention(attention: Any, heads: int) -> None:
    # Heads that share a key stay on one rank. If ranks outnumber keys, each head copies its key.
    sharing = attention.num_key_value_groups
    together = sharing if dist.get_world_size() <= heads // sharing else 1
    mine = my_share(torch.arange(heads).view(-1, together))
    rows = torch.arange(heads * attention.head_dim).view(heads, -1)
    keep_outputs(attention.q_proj, rows[mine].flatten())
    for projection in (attention.k_proj, attention.v_proj):
        keep_outputs(projection, rows[mine[:, 0] // sharing].flatten())
    keep_inputs(attention.o_proj, rows[mine].flatten())
    attention.num_key_value_groups = together


class SplitLayer:
    """Keeps this rank's part of a decoder layer, and replaces the layer's forward pass."""

    def __init__(self, layer: Any, config: Any, all_reduce: Callable[[Tensor], object]) -> None:
        self.layer, self.all_reduce = layer, all_reduce
        split_attention(layer.self_attn, config.num_attention_heads)
        self.projection, layer.self_attn.o_proj = layer.self_attn.o_proj, nn.Identity()
        # The MLP's two input projections become one, so that one all-gather serves both.
        self.gate_and_up, up = layer.mlp.gate_proj, layer.mlp.up_proj
        for name, parameter in up.named_parameters():
            both = torch.cat([getattr(self.gate_and_up, name), parameter])
            setattr(self.gate_and_up, name, nn.Parameter(both))
        del layer.mlp.up_proj
        neurons = my_share(torch.arange(config.intermediate_size))
        keep_outputs(self.gate_and_up, torch.cat([neurons, neurons + config.intermediate_size]))
        keep_inputs(layer.mlp.down_proj, neurons)
        layer.forward = self.forward

    def forward(self, hidden: Tensor, overlap: bool, **arguments: Any) -> Tensor:
        heads, _ = self.layer.self_attn(self.layer.input_layernorm(hidden), **arguments)
        finish = self.finish_overlapped if overlap else self.finish
        return finish(hidden[0], heads[0])[None]

    def activate(self, gate_and_up: Tensor) -> Any:
        gate, up = gate_and_up.chunk(2, dim=-1)
        return self.layer.mlp.act_fn(gate) * up

    def summed(self, inputs: Tensor, linear: nn.Linear) -> Tensor:
        product = nn.functional.linear(inputs, linear.weight)
        self.all_reduce(product)
        return add_bias(product, linear)

    def finish(self, hidden: Tensor, heads: Tensor) -> Tensor:
        """Apply the output projection and the MLP, with an all-reduce after each."""
        hidden = hidden + self.summed(heads, self.projection)
        neurons = self.activate(self.gate_and_up(self.layer.post_attention_layernorm(hidden)))
        return hidden + self.summed(neurons, self.layer.mlp.down_proj)

    def finish_overlapped(self, hidden: Tensor, heads: Tensor) -> Tensor:
        """Do the same with each all-reduce split into a reduce-scatter and an all-gather.

        Between the two, each rank holds only its share of the tokens (sequence parallelism).
        """
        from mccl_torch.ops import all_gather_matmul, matmul_reduce_scatter

        def scattered(inputs: Tensor, linear: nn.Linear) -> Tensor:
            return add_bias(matmul_reduce_scatter(inputs, linear.weight.T), linear)

        tokens, ranks = len(hidden), dist.get_world_size()
        hidden, heads = (nn.functional.pad(x, (0, 0, 0, -tokens % ranks)) for x in (hidden, heads))
        mine = my_share(hidden) + scattered(heads, self.projection)
        normed = self.layer.post_attention_layernorm(mine)
        product = all_gather_matmul(normed, self.gate_and_up.weight.T)
        neurons = self.activate(add_bias(product, self.gate_and_up))
        mine += scattered(neurons, self.layer.mlp.down_proj)
        dist.all_gather(list(hidden.tensor_split(ranks)), mine)
        return hidden[:tokens]


def split_model(model: Any, backend: str) -> None:
    config = model.config
    if config.model_type not in ("llama", "mistral", "qwen2"):
        raise SystemExit(f"this example splits Llama-family models, not {config.model_type}")
    if dist.get_world_size() > config.num_attention_heads:
        raise SystemExit(f"this model has heads for {config.num_attention_heads} ranks at most")
    all_reduce = dist.all_reduce
    if backend == "mccl":
        all_reduce = partial(torch.ops.mccl.all_reduce_, group_name=dist.group.WORLD.group_name)
    for layer in model.model.layers:
        SplitLayer(layer, config, all_reduce)
    keep_outputs(model.lm_head, my_share(torch.arange(config.vocab_size)))


def next_token(model: Any, tokens: list[int], cache: Any, overlap: bool = False) -> int:
    # The model passes `overlap` on to its layers, as it does any argument that it does not know.
    # The cache is passed by position, because its name depends on the version of transformers.
    inputs = torch.tensor([tokens])
    output = model(inputs, None, None, cache, use_cache=True, logits_to_keep=1, overlap=overlap)
    logits = torch.empty(model.config.vocab_size)
    dist.all_gather(list(logits.tensor_split(dist.get_world_size())), output.logits.flatten())
    return int(logits.argmax())


def overlap_pays(backend: str, tokens: int) -> bool:
    """On one host, the cores that would compute are also the ones that copy, so nothing is won."""
    ranks = dist.get_world_size()
    several_hosts = int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) < ranks
    return backend == "mccl" and several_hosts and tokens >= OVERLAP_MIN_TOKENS


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group(arguments.backend)
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    split_model(model, arguments.backend)
    prompt = tokenizer.encode(arguments.prompt)
    if arguments.overlap is None:
        arguments.overlap = overlap_pays(arguments.backend, len(prompt))

    cache = DynamicCache(config=model.config)
    dist.barrier()
    start = time.perf_counter()
    generated = [next_token(model, prompt, cache, arguments.overlap)]
    prompt_seconds = time.perf_counter() - start
    start = time.perf_counter()
    while len(generated) < arguments.tokens:
        generated.append(next_token(model, generated[-1:], cache))
    speed = (len(generated) - 1) / (time.perf_counter() - start)

    if dist.get_rank() == 0:
        print(f"the prompt of {len(prompt)} tokens took {prompt_seconds:.2f} s", file=sys.stderr)
        print(arguments.prompt + tokenizer.decode(generated))
        print(f"{arguments.backend} on {dist.get_world_size()} ranks: {speed:.1f} tokens/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
