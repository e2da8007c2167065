"""Fine-tunes with Hugging Face's Trainer, as a script that knows only Gloo does."""

import sys

import task
from transformers import Trainer, TrainingArguments

model, examples = task.load_model_and_examples()
arguments = TrainingArguments(
    sys.argv[1],
    use_cpu=True,
    ddp_backend="gloo",
    num_train_epochs=task.EPOCHS,
    per_device_train_batch_size=task.BATCH,
    learning_rate=task.LEARNING_RATE,
    logging_steps=1,
    save_strategy="no",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=examples, eval_dataset=examples)
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
task.report([*losses, trainer.evaluate()["eval_loss"]])
