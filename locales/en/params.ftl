# A parameter has a label and .help; .absent says what no value means; .choice-VALUE labels a value.

## Groups

group-job = General
group-quantization = Quantization
group-data = Data
group-tuning = Tuning
group-training = Training
group-device = Device and precision
group-evaluation = Evaluation and sampling
group-logging = Logging and checkpoints

## Job

param-name = Name
    .help = Shown in the list of jobs.
    .absent = Optional
param-task = Task
    .help = What the model is to learn.
    .choice-llm-sft = Chat and instruction tuning (SFT)
param-model = Model
    .help = Any Hub id or local folder of the Llama, Mistral, Qwen2 or Qwen3 family.
param-model_revision = Model revision
    .help = A branch, tag or commit on the Hub.
    .absent = main
param-seed = Random seed
    .help = Fixes the order of rows, the adapter's start, dropout and sampling.

## Quantization

param-quant_bits = Bits
    .help = Bits for each frozen weight. Fewer take less memory and lose more quality.
    .choice-0 = No quantization
    .choice-1 = 1 bit
    .choice-2 = 2 bits
    .choice-3 = 3 bits
    .choice-4 = 4 bits
    .choice-8 = 8 bits
param-quant_method = Method
    .help = Bits without a method mean bnb, the format of bitsandbytes and QLoRA.
    .choice-bnb = bnb (bitsandbytes)
param-bnb_4bit_compute_dtype = Compute dtype
    .help = The precision that 4-bit weights are multiplied in.
    .absent = The fastest on the device
param-bnb_4bit_quant_type = Quant type
    .help = NF4 suits normally distributed weights, and usually loses less than FP4.
    .choice-nf4 = NF4
    .choice-fp4 = FP4
param-bnb_4bit_use_double_quant = Double quantization
    .help = Quantizes the scales too, saving 0.37 bits a weight.

## Data

param-data_path = Data
    .help = A JSON, JSONL or CSV file: Alpaca, ShareGPT, messages or two columns.
param-valid_path = Validation data
    .help = Rows that are scored but never trained on.
    .absent = Taken from the data
param-valid_ratio = Validation share
    .help = Held out when there is no validation data; 0 for none.
param-max_train_rows = Row limit
    .help = Uses only the first rows of the data.
    .absent = All
param-max_length = Maximum length
    .help = The most tokens in a row, prompt included.
param-truncation = Longer rows
    .help = What happens to a row over the maximum length.
    .choice-right = Cut the end
    .choice-left = Cut the start
    .choice-drop = Skip the row
param-prompt_text_column = Prompt column
    .help = The column with the user's turn.
    .absent = Detected
param-text_column = Reply column
    .help = The reply; on its own, a list of messages or a whole text.
    .absent = Detected
param-shuffle = Shuffle
    .help = A new order of rows in each epoch.
param-drop_last = Drop the last batch
    .help = Leaves out an epoch's last step if it is not full.
param-system_prompt = System prompt
    .help = For chats that have none. It is saved in the result's chat template.
    .absent = The model's own
param-chat_template = Chat template
    .help = A Jinja template as transformers takes it.
    .absent = The model's own

## Tuning

param-lora_rank = LoRA rank
    .help = A higher rank can learn more and makes a larger adapter.
param-lora_alpha = LoRA alpha
    .help = The adapter's output is scaled by alpha over the rank.
param-lora_dropout = LoRA dropout
    .help = The share of the adapter's inputs zeroed in training.
param-target_modules = Target modules
    .help = all-linear, or layer names such as q_proj, v_proj.

## Training

param-epochs = Epochs
    .help = Passes over the training data.
param-max_steps = Steps
    .help = Trains exactly this many steps, in place of the epochs.
    .absent = From the epochs
param-train_batch_size = Batch size
    .help = Rows in a batch. A large one is split internally, with the same result.
param-gradient_accumulate_step = Gradient accumulation
    .help = Batches in one step.
param-learning_rate = Learning rate
    .help = The peak of the schedule.
param-lr_scheduler = Schedule
    .help = How the learning rate falls after the warm-up.
    .choice-cosine = Cosine
    .choice-linear = Linear
    .choice-constant = Constant
param-warmup_ratio = Warm-up share
    .help = The share of the steps over which the learning rate rises.
param-weight_decay = Weight decay
    .help = Pulls the trained matrices towards zero.
param-max_grad_norm = Gradient clipping
    .help = The largest gradient norm; 0 or less turns it off.

## Device

param-device = Device
    .help = auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.
param-use_cpu = Use the CPU
    .help = The same as device=cpu.

## Evaluation

param-valid_batch_size = Validation batch size
    .help = The most rows scored at once.
    .absent = As in training
param-total_samples = Validation row limit
    .help = An evaluation scores at most this many rows.
param-num_samples = Sample answers
    .help = Answers to one validation prompt, before and after; 0 for none.
param-max_new_tokens = Answer length
    .help = The most tokens in a sample answer.

## Logging

param-log_step = Log every
    .help = Steps between points of the loss curve.
param-eval_step = Validate every
    .help = Steps between validations.
    .absent = Each epoch
param-save_step = Save every
    .help = Steps between checkpoints.
    .absent = Each epoch, and every ten minutes
param-save_total_limit = Checkpoints kept
    .help = Older ones are deleted.
