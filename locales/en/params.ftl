# A parameter has a label and .help; .absent says what no value means; .choice-VALUE labels a value.

## Groups

group-job = General
group-quantization = Quantization
group-slb = SLB search
group-data = Data
group-tuning = Tuning
group-training = Training
group-device = Device and precision
group-ema = Weight averaging (EMA)
group-evaluation = Evaluation and sampling
group-logging = Logging and checkpoints
group-tokenizer = Tokenizer
group-filing = Tags, notes and webhook

## Job

param-name = Name
    .help = Shown in the list of jobs.
    .absent = Optional
param-task = Task
    .help = What the model is to learn.
    .choice-llm-sft = Chat and instruction tuning (SFT)
    .choice-llm-pretrain = Continued pretraining on plain text
    .choice-image-classification = Image classification
    .choice-llm-dpo = Preference tuning (DPO)
    .choice-llm-orpo = Preference tuning (ORPO)
    .choice-llm-reward = Reward model
    .choice-text-classification = Text classification
    .choice-text-regression = Text regression
    .choice-token-classification = Token classification
    .choice-extractive-qa = Extractive question answering
    .choice-seq2seq = Sequence to sequence
    .choice-sentence-embedding = Sentence embedding
    .choice-image-regression = Image regression
    .choice-object-detection = Object detection
    .choice-vlm = Vision-language
    .choice-tabular = Tabular
param-model = Model
    .help = A Hub id or a folder. Text: Llama, Mistral, Qwen2, Qwen3, Phi-3, GPT-2, BERT, DistilBERT, RoBERTa, XLM-R, T5. Images: ResNet, ViT, DETR, SmolVLM, or the built-in lenet5, resnet20 and vgg-small. Tables: gbdt, mlp.
param-model_revision = Model revision
    .help = A branch, tag or commit on the Hub.
    .absent = main
param-seed = Random seed
    .help = Fixes the order of rows, new weights, augmentation, dropout and sampling.
param-backend = Backend
    .help = Where the job runs. slurm needs a server whose admin has set up a cluster.
    .choice-local = This server
    .choice-slurm = Slurm cluster
param-slurm_profile = Hardware profile
    .help = One of those that the admin has defined. It sets the nodes, the GPUs, the number of processes and the time limit.
    .absent = The first

## Quantization

param-quant_bits = Bits
    .help = Bits for each weight. Fewer make a smaller model and lose more quality.
    .choice-0 = No quantization
    .choice-1 = 1 bit
    .choice-2 = 2 bits
    .choice-3 = 3 bits
    .choice-4 = 4 bits
    .choice-8 = 8 bits
param-quant_method = Method
    .help = bnb (4, 8 bits; the default) and hqq (any) freeze the weights under LoRA. slb (1, 2, 4) trains an image model's own.
    .choice-bnb = bnb (bitsandbytes)
    .choice-hqq = hqq (half-quadratic)
    .choice-slb = slb (searched low-bit weights)
param-bnb_4bit_compute_dtype = Compute dtype
    .help = The precision that 4-bit weights are multiplied in.
    .absent = The fastest on the device
param-bnb_4bit_quant_type = Quant type
    .help = NF4 suits normally distributed weights, and usually loses less than FP4.
    .choice-nf4 = NF4
    .choice-fp4 = FP4
param-bnb_4bit_use_double_quant = Double quantization
    .help = Quantizes the scales too, saving 0.37 bits a weight.
param-llm_int8_threshold = Outlier threshold
    .help = Input features that reach this size stay in float; 0 for none.
param-hqq_group_size = Group size
    .help = Weights that share a scale. Smaller groups are more exact and take more memory.
param-quant_skip_modules = Layers left in float
    .help = Names such as down_proj or layer1. Keep lm_head in the list to spare a language model's head; a classifier is always float.

## SLB

param-slb_recipe = Recipe
    .help = tuned adds channel scales and a float first layer, and fits the schedule to the run. classic is the reference's method.
    .choice-tuned = Tuned
    .choice-classic = Classic
param-t_start_val = Starting temperature
    .help = The higher it is, the more each weight keeps to one level.
param-t_factor = Temperature factor
    .help = The temperature is multiplied by this in each epoch.
    .absent = From the run's length
param-t_start_time = Start of the rise
    .help = The share of the run after which the temperature rises.
param-t_end_time = End of the search
    .help = The share of the run after which the weights are hard, and only the float layers learn.
param-has_trained_epoch = Epochs already trained
    .help = Skips this many epochs of every schedule, to carry on from init_from.
param-enable_bn_calibration = BatchNorm calibration
    .help = Measures BatchNorm's statistics again with hard weights before each validation.
param-enable_act_quant = Quantize activations
    .help = Also rounds each searched layer's input and output to 8 bits.
param-act_quant_delay = Activation delay
    .help = Steps before activations are rounded.
    .absent = Half the run, at most 900
param-act_quant_bits = Activation bits
    .help = The width that enable_act_quant rounds to.
param-quant_dtype = SLB data types
    .help = Activations, then weights, as in int8,int1. It stands for quant_method slb and that quant_bits.

## Data

param-data_path = Data
    .help = A file, a folder or zip with train, valid and test parts, or a Hub dataset. Images: a folder for each class.
param-valid_path = Validation data
    .help = Rows that are scored but never trained on.
    .absent = Taken from the data
param-valid_ratio = Validation share
    .help = Held out when there is no validation data; 0 for none.
param-train_split = Training part
    .help = In a data folder or zip, the name of the part to train on.
param-valid_split = Validation part
    .help = In a data folder or zip, the name of the part to validate on.
    .absent = valid, validation, val or dev
param-split = Final evaluation
    .help = The part scored before and after training.
    .choice-train = Training rows
    .choice-val = Validation rows
    .choice-test = Test rows, or else validation
    .choice-all = All rows
param-max_train_rows = Row limit
    .help = Uses only the first rows of the data, or a seeded draw of the images.
    .absent = All
param-image_size = Image size
    .help = The side, in pixels, of the square that each image is scaled and cut to.
    .absent = The model's own
param-augment = Augmentation
    .help = Random changes to training images. Leave out the flip where left and right matter, as in digits.
    .choice-crop-flip = Crop and flip
    .choice-crop = Crop
    .choice-flip = Flip
    .choice-none = None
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
param-text_column = Reply or text column
    .help = The reply or the text. On its own in chat tuning, a list of messages or a whole text.
    .absent = Detected
param-rejected_text_column = Rejected column
    .help = The worse reply; text_column has the better one.
    .absent = Detected
param-target_column = Target column
    .help = The class, number or text to predict.
    .absent = Detected
param-target_columns = Target columns
    .help = Several columns to predict, with commas between.
    .absent = Detected
param-id_column = Id column
    .help = Names each row, and is not a feature.
    .absent = Detected
param-tokens_column = Words column
    .help = A list of words, or a text with spaces between them.
    .absent = Detected
param-tags_column = Tags column
    .help = One tag for each word.
    .absent = Detected
param-question_column = Question column
    .help = The question; text_column has its context.
    .absent = Detected
param-answer_column = Answer column
    .help = Answers as SQuAD has them, or a text from the context.
    .absent = Detected
param-sentence1_column = First sentence column
    .help = The anchor, the premise or the query.
    .absent = Detected
param-sentence2_column = Second sentence column
    .help = The sentence that goes with the first.
    .absent = Detected
param-sentence3_column = Third sentence column
    .help = A triplet's negative.
    .absent = Detected
param-image_column = Image column
    .help = In a table: the image's file name, or in Parquet the image itself.
    .absent = Detected
param-objects_column = Objects column
    .help = Each object's bbox and category.
    .absent = Detected
param-num_workers = Prefetch threads
    .help = Threads that prepare batches ahead. The order does not depend on it.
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

param-tuner = Tuning method
    .help = Full tuning trains every weight, in float or by slb.
    .choice-lora = LoRA adapter
    .choice-full = Full
param-lora_rank = LoRA rank
    .help = A higher rank can learn more and makes a larger adapter.
param-lora_alpha = LoRA alpha
    .help = The adapter's output is scaled by alpha over the rank.
param-lora_dropout = LoRA dropout
    .help = The share of the adapter's inputs zeroed in training.
param-target_modules = Target modules
    .help = all-linear, or layer names such as q_proj, v_proj.
param-init_from = Start from
    .help = An earlier run's folder or a PEFT adapter; on a server, also a job's number.
    .absent = The model alone
param-use_rslora = rsLoRA
    .help = Scales by alpha over the rank's square root, which suits high ranks.
param-use_dora = DoRA
    .help = Also learns each weight row's length. Slower, and often better at low ranks.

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
param-optimizer = Optimizer
    .help = 8-bit AdamW keeps its state in a quarter of the memory.
    .choice-adamw = AdamW
    .choice-adamw-8bit = 8-bit AdamW
    .choice-sgd = SGD
param-momentum = Momentum
    .help = How much of its velocity SGD keeps from step to step.
param-weight_decay = Weight decay
    .help = Pulls the trained matrices towards zero.
param-max_grad_norm = Gradient clipping
    .help = The largest gradient norm; 0 or less turns it off.
param-gradient_checkpointing = Recomputation
    .help = Saves most activation memory for one more forward pass.
    .choice-auto = When memory is tight
    .choice-on = On
    .choice-off = Off
param-dpo_beta = Beta
    .help = In DPO, how closely the model keeps to the untrained one. In ORPO, the weight of the preference beside the likelihood.
param-trainer = Kind of target
    .help = For sentence-embedding, what the rows hold; for tabular, classification or regression.
    .absent = Detected
param-early_stopping_patience = Early stopping
    .help = Stops after this many validations with no lower loss, and keeps the best weights.
    .absent = Off

## Device

param-device = Device
    .help = auto, cpu, cuda or cuda:N. auto takes the first free GPU, or the CPU if the machine has no GPU.
param-use_cpu = Use the CPU
    .help = The same as device=cpu.
param-num_processes = Processes
    .help = Data parallelism: each takes one GPU or one CPU slot, and holds the whole model.
param-split_batches = Split batches
    .help = The processes share one batch of train_batch_size rows. Otherwise each takes that many.
param-mixed_precision = Mixed precision
    .help = Multiplies in 16 bits, while the trained weights stay in 32. Automatic takes the fastest that the device has: bf16, fp16 on an older GPU, and float32 on a CPU.
    .choice-auto = Automatic
    .choice-no = Off
param-init_scale = Initial loss scale
    .help = The loss is multiplied by it, so that small gradients survive in fp16.
param-growth_factor = Scale growth
    .help = Multiplies the scale after a stretch with no overflow.
param-backoff_factor = Scale back-off
    .help = Multiplies the scale after an overflow, whose step is skipped.
param-growth_interval = Growth interval
    .help = Steps with no overflow before the scale grows.

## EMA

param-ema = Average the weights
    .help = Evaluates and saves a moving average of the trained weights.
param-ema_decay = Decay
    .help = The most that the average keeps of itself. It starts lower and rises to this.
param-ema_update_after_step = Start after
    .help = Until this step the average is a copy of the weights.
param-ema_update_every = Update every
    .help = Steps between updates of the average.

## Evaluation

param-valid_batch_size = Validation batch size
    .help = The most rows scored at once.
    .absent = As in training
param-total_samples = Validation row limit
    .help = An evaluation scores at most this many rows.
param-num_samples = Samples shown
    .help = Answers to one validation prompt, or images with their predictions; 0 for none.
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
param-tensorboard = TensorBoard
    .help = Writes event files to tensorboard/ in the run's folder.
param-use_wandb = Weights & Biases
    .help = Sends settings and figures there. The key comes from WANDB_API_KEY.
param-project_name = W&B project
    .help = The project that the run goes into.
param-entity = W&B entity
    .help = The user or team that owns the project.
    .absent = The key's own

## Tokenizer

param-tokenizer = Tokenizer
    .help = A Hub id or a folder with a tokenizer.json.
    .absent = The model's own
param-tokenizer_revision = Tokenizer revision
    .help = A branch, tag or commit, apart from the model's.
    .absent = The model's, or main
param-tokenizer_pool_size = Tokenizer threads
    .help = 0 tokenizes on the caller's thread. The tokens are the same.
param-max_input_length = Input limit
    .help = A row with more tokens is an error, and is not cut.
    .absent = None
param-tokenizer_mode = Tokenizer mode
    .help = slow is refused: it would run Python.
param-trust_remote_code = Trust remote code
    .help = true is refused: no code from a model's repository is ever run.

param-tags = Tags
    .help = Words to find the job by, with commas or spaces between them.
    .absent = Optional
param-notes = Notes
    .help = For you and the team. They can be changed later.
    .absent = Optional
param-webhook_url = Webhook
    .help = Gets a POST when the job ends. An admin must have allowed the address.
    .absent = Optional
param-max_leaves = Leaves of a tree
    .help = At most. More leaves fit finer patterns, and noise sooner.
param-min_leaf_weight = Least weight of a leaf
    .help = In rows for a regression. For classes a row weighs at most a quarter, and less once it is predicted well.
param-train_vision = Train the vision tower
    .help = Otherwise only the language model trains, and each image goes through the tower once.
