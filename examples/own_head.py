"""Train a subclass, export its code, and load it again. Usage: own_head.py ENCODER CHATS --output-dir DIR […]"""

import sys

from modeling_mean_head import MeanHeadForResponseSelection
from transformers import HfArgumentParser, TrainingArguments

from rejoinder import DialogueTrainer, Ranker, load_dialogues

encoder, chats, *flags = sys.argv[1:]
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(flags)

MeanHeadForResponseSelection.register_for_auto_class()  # Without this, its module stays out of the checkpoint.
model = MeanHeadForResponseSelection.from_pretrained(encoder)
trainer = DialogueTrainer(model, arguments, train_dataset=load_dialogues(chats))
trainer.train()
trainer.save_model()

ranker = Ranker.from_pretrained(arguments.output_dir, trust_remote_code=True)
print(ranker.rank(["No hot water.", "Since when?"], ["Since Monday.", "A table for two."]))
