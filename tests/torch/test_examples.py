"""The examples, under their launchers, against one process."""

import re
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

from ranks import python, torchrun

EXAMPLES = Path(__file__).parents[2] / "examples"
# The model is made here, so that the test needs no download. Like the example's default, it has
# nine heads in three groups, which two ranks share unevenly and four must break up.
TINY_LLAMA = """
import sys, torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(61)}, "w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
torch.manual_seed(0)
model = LlamaForCausalLM(LlamaConfig(
    vocab_size=61, hidden_size=72, intermediate_size=50, num_hidden_layers=2, eos_token_id=None,
    num_attention_heads=9, num_key_value_heads=3, initializer_range=0.3, attention_bias=True,
    mlp_bias=True))
for name, parameter in model.named_parameters():
    if name.endswith("bias"):
        torch.nn.init.normal_(parameter, std=0.3)
for part in (tokenizer, model):
    part.save_pretrained(sys.argv[1])
tokens = model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=12, do_sample=False)
print(tokenizer.decode(tokens[0, 3:]))
"""


def test_ddp_gives_the_losses_of_one_process():
    def losses(ranks, *arguments):
        output = torchrun(ranks, EXAMPLES / "torch_ddp.py", "--steps=160", "--width=64", *arguments)
        assert re.search(rf"mccl on {ranks} ranks: [\d.]+ steps/s", output)
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]

    alone = losses(1)
    assert alone[-1] < alone[0] - 0.2
    assert losses(3) == pytest.approx(alone, abs=2e-4)
    assert losses(2, "--mx=mx9") == pytest.approx(alone, abs=5e-3)


@pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this torch has no reconfigure API")
def test_elastic_training_replaces_ranks_and_gives_the_loss_of_one_process():
    def results(ranks, *victims):
        mccl = ["-c", "from mccl_torch._command import main; main()"]
        program = [
            sys.executable,
            EXAMPLES / "torch_elastic.py",
            "--steps=40",
            "--victim",
            *victims,
        ]
        output = python(*mccl, "run", "-n", ranks, "--respawn", 2, *program)
        return output, re.findall(rf"rank \d of {ranks}: loss ([\d.]+), weights (\w+)", output)

    _, [(alone, _)] = results(1)
    output, ends = results(3, 0, 2)
    assert "going on with 1 ranks" in output
    assert len(ends) == 3 and len(set(ends)) == 1
    assert float(ends[0][0]) == pytest.approx(float(alone), abs=2e-4)


def test_generation_gives_the_tokens_of_one_process(tmp_path):
    expected = python("-c", TINY_LLAMA, tmp_path).strip()
    assert len(set(expected.split())) > 3
    for ranks, overlap in [(2, "--overlap"), (4, "--no-overlap")]:
        arguments = [f"--model={tmp_path}", "--prompt=w3 w4 w5 ", "--tokens=12", overlap]
        text, speed = torchrun(ranks, EXAMPLES / "torch_generate.py", *arguments).splitlines()
        assert text == f"w3 w4 w5 {expected}"
        assert re.fullmatch(rf"mccl on {ranks} ranks: [\d.]+ tokens/s", speed)
