"""A small pretrained model, and sentences that it learns to sort into praise and blame."""

import atexit
import itertools
import json
import os

import torch
import torch.distributed as dist
from transformers import AutoModelForSequenceClassification, AutoTokenizer, set_seed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "meal", "book", "trip"]
VERDICTS = {"wonderful": 1, "superb": 1, "dreadful": 0, "boring": 0}
EPOCHS, BATCH, LEARNING_RATE = 3, 4, 2e-4


def load_model_and_examples():
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    examples = [
        {**tokenizer(f"The {thing} was {verdict}.", padding="max_length", max_length=8)}
        | {"labels": VERDICTS[verdict]}
        for thing, verdict in itertools.product(THINGS, VERDICTS)
    ]
    return AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2), examples


def report(losses):
    backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
    if dist.get_rank() == 0:
        outcome = {"backend": backend, "ranks": dist.get_world_size(), "losses": losses}
        print(json.dumps(outcome), flush=True)
    if backend == "gloo":
        # A thread of Gloo's may still hold the last call's tensors. If it frees them while Python
        # finalizes, the process aborts. So the run on Gloo skips finalization, and MCCL's does not.
        atexit.register(os._exit, 0)
