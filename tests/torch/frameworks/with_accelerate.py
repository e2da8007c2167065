"""Fine-tunes with accelerate, which chooses Gloo by itself."""

import task
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import default_data_collator

accelerator = Accelerator(cpu=True)
model, examples = task.load_model_and_examples()
model, optimizer, batches = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), task.LEARNING_RATE),
    DataLoader(examples, task.BATCH, shuffle=True, collate_fn=default_data_collator),
)
losses = []
for _ in range(task.EPOCHS):
    for batch in batches:
        loss = model(**batch).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(accelerator.gather(loss.detach()).mean().item())
task.report(losses)
accelerator.end_training()
