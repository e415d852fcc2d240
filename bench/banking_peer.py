"""Trains all-MiniLM-L6-v2 on Banking77 in NF4 with transformers and PEFT, as tasks.py's `banking77` does with Nibble."""

import json
import sys
import tempfile

import torch
import transformers as tf
from datasets import load_dataset
from peft import LoraConfig, get_peft_model

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    data = load_dataset("csv", data_files=dict(zip(("train", "valid"), sys.argv[1:], strict=True)))
    tokenizer, classes = tf.AutoTokenizer.from_pretrained(MODEL), sorted(set(data["train"]["category"]))
    data = data.map(lambda row: {**tokenizer(row["text"]), "label": classes.index(row["category"])})
    heads = ["pooler.dense", "classifier"]
    bits = tf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", llm_int8_skip_modules=heads)
    base = tf.AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(classes), dtype=torch.float32, quantization_config=bits
    )
    targets = ["query", "key", "value", "intermediate.dense", "output.dense"]
    lora = LoraConfig(task_type="SEQ_CLS", r=16, lora_alpha=32, target_modules=targets, modules_to_save=["pooler"])
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"num_train_epochs": 5, "per_device_train_batch_size": 32, "learning_rate": 2e-3, "warmup_steps": 37}
        arguments = tf.TrainingArguments(scratch, use_cpu=True, report_to=[], save_strategy="no", **settings)
        trainer = tf.Trainer(get_peft_model(base, lora), arguments, None, data["train"], processing_class=tokenizer)
        seconds = trainer.train().metrics["train_runtime"]
        found = trainer.predict(data["valid"])
    print(json.dumps({"train_seconds": seconds, "accuracy": (found.predictions.argmax(1) == found.label_ids).mean()}))


if __name__ == "__main__":
    main()
