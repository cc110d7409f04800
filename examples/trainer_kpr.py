"""Train a reader with the stock `Trainer`.

Usage: trainer_kpr.py ENCODER QUESTIONS TRIPLES --output-dir DIR [TrainingArguments]
"""

import sys

from transformers import HfArgumentParser, Trainer, TrainingArguments

from rejoinder import (
    DialogueCollator,
    KPRForMultipleChoice,
    by_dialogue,
    compute_metrics,
    load_dialogues,
    load_knowledge,
)

encoder, questions, triples, *flags = sys.argv[1:]
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(flags)

model = KPRForMultipleChoice.from_pretrained(encoder, knowledge=load_knowledge(triples))
trainer = Trainer(
    model,
    arguments,
    data_collator=DialogueCollator(model),
    train_dataset=by_dialogue(load_dialogues(questions, split="train")),  # so each dialogue is encoded once
    eval_dataset=load_dialogues(questions, split="validation"),
    compute_metrics=compute_metrics,
)
trainer.train()
print(trainer.evaluate())
trainer.save_model()
