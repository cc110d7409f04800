"""Train UMS with the stock `Trainer`. Usage: trainer_ums.py ENCODER CHATS --output-dir DIR [TrainingArguments]"""

import sys

from transformers import HfArgumentParser, Trainer, TrainingArguments

from rejoinder import DialogueCollator, TaskLogger, UMSForPreTraining, load_dialogues

encoder, chats, *flags = sys.argv[1:]
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(flags)

model = UMSForPreTraining.from_pretrained(encoder)
collator = DialogueCollator(model, arguments.seed)
trainer = Trainer(model, arguments, collator, load_dialogues(chats), callbacks=[collator, TaskLogger(model)])
trainer.train()
trainer.save_model()
