# Errors and warnings. Each names the cause, then the remedy.

## Parameters

param-unknown = There is no parameter “{ $name }”. Did you mean { $nearest }?
param-unknown-far = There is no parameter “{ $name }”, or any like it. Remove it; “nibble train --help” lists them all.
param-required = { FIELD($name) } is required. Give it a value.
param-given-twice = { $name } is given twice, under two of its names, with different values. Keep one.
param-no-effect = { FIELD($name) } has no effect in this job. It applies when { $condition }.
param-idle = { FIELD($name) } has no effect in this job: { $reason }
idle-without-folder = { FIELD("data_path") } is a single file, so it has no splits.
idle-with-valid-path = { FIELD("valid_path") } provides the validation data.
idle-without-hub = only a model from a hub has revisions.
idle-ema = its { $steps } steps end before the EMA starts. Lower { FIELD("ema_update_after_step") }.
idle-without-tuning = { FIELD("tune_first") } is off. The QAT stage uses { FIELD("qat_epochs") } and { FIELD("qat_learning_rate") } instead.
value-not-single = This takes one value, not a list or an object.
value-not-a-choice = “{ $value }” is not allowed here. Choose from: { $choices }.
value-not-number = “{ $value }” is not a number. Write one such as 16, 0.05 or 2e-4.
value-not-whole = { $value } is not a whole number. Enter an integer.
value-not-bool = “{ $value }” is neither true nor false. Use one of those.
value-out-of-range = { $value } is out of range. Use a number that is { $range }.
value-too-long = This is too long. Use at most { $limit } characters.
value-has-control = This contains a line break or another control character. Write it on one line.
quant-pair = { $method } cannot quantize to { $bits } bits. Set { FIELD("quant_method") } and { FIELD("quant_bits") } to one of these pairs: { $valid }. For no quantization, leave both unset.
quant-needs-task = { $method } quantizes language models only. Choose one of the tasks { $tasks }, or another method.
quant-stored-for-gguf = This result is stored in llama.cpp's quantized format, which only qat and slb can start from. Use one of them, or export a merged model and train that.
quant-stored-in-one-bit = This model is stored as 1-bit compressed-tensors, which only qat and slb can start from. Use one of them, or export a merged model and train that.
gguf-type-width = This GGUF type requires { $bits } bits. Set { FIELD("quant_bits") } to { $bits }, or choose another type.
gguf-tokenizer-unsupported = llama.cpp would tokenize differently from this model's tokenizer, so the result cannot be exported as GGUF. Set { FIELD("quant_format") } to { CHOICE("quant_format", "compressed-tensors") }.
gguf-type-fallback = { $count } matrices have an input dimension, such as { $width }, that is not a multiple of this type's block size. They fall back to the nearest type that fits, so the file takes about { $size }.
group-size-misfit = This model has layers with { $width } inputs, which is not a multiple of the group size { $size }. Set { FIELD("quant_group_size") } to { $largest }.
nothing-to-calibrate = No layer would be quantized: each is listed in { FIELD("quant_skip_modules") } or has an input dimension that is not a multiple of 32. Skip fewer layers, or choose another method.
group-size-none-fits = This model has layers with { $width } inputs, which is not a multiple of any group size (128, 64 or 32). Use GGUF, or list those layers in { FIELD("quant_skip_modules") }.
compressed-tensors-needs-linear = compressed-tensors cannot store this model's Conv1D layers. Use GGUF.
calibration-not-finite = Calibration produced NaN or infinite values. Lower the learning rate, or set { FIELD("mixed_precision") } to { CHOICE("mixed_precision", "no") }.
resume-calibration-changed = The calibrated weights differ from those that the checkpoint was trained on, because the model changed or checkpoints/calibration was lost. Restore both, or start a new run.
quant-use-bnb = Nibble has no method “{ $value }”. Use bnb instead.
quant-use-stored = Nibble does not quantize to “{ $value }”, but it can train a model that is already in that format. Choose such a model, and set { FIELD("quant_method") } to { CHOICE("quant_method", "stored") }.
quant-not-stored = This model is not already quantized. Choose another { FIELD("quant_method") }, or set { FIELD("quant_bits") } to { CHOICE("quant_bits", "0") }.
quant-stored-otherwise = This model is stored as { $format } at { $bits } bits and cannot be quantized again. Set { FIELD("quant_method") } to { CHOICE("quant_method", $method) } with { $bits } bits, or choose its unquantized original.
quant-stored-activations = This { $format } model is meant to run with quantized activations or a quantized KV cache. Nibble uses its weights as they are but quantizes neither, so an inference server that does will give slightly different results.
quant-stored-setting = This model is quantized with { $method }, and Nibble does not implement its setting { $name } = { $value }. Choose its unquantized original, or a copy in another format.
tensor-undeclared-codes = { $name } is quantized with GPTQ or AWQ, but config.json does not say which. Add the model's quantization_config to that file.
quant-stored-used = This model is stored as { $method } at { $bits } bits. It is trained in that format, and the quantization settings are taken from it.
tuner-full-quantized = Full fine-tuning cannot train quantized weights. Set { FIELD("tuner") } to { CHOICE("tuner", "lora") }, or use an unquantized model and set { FIELD("quant_bits") } to { CHOICE("quant_bits", "0") }.
slb-needs-other-task = slb supports only image models, the tabular mlp, and the tasks { CHOICE("task", "llm-sft") } and { CHOICE("task", "llm-pretrain") }. For this task use bnb (4, 8 bits) or hqq (1, 2, 3, 4, 8).
slb-needs-full = slb trains the weights directly, so it cannot use an adapter. Set { FIELD("tuner") } to { CHOICE("tuner", "full") }.
slb-bad-dtype = slb does not support the types “{ $value }”. Use int8 for the activations, then int1, int2 or int4 for the weights.
slb-dtype-contradicts = { FIELD("quant_dtype") } means slb at { $bits } bits, but { FIELD("quant_method") } or { FIELD("quant_bits") } says otherwise. Keep one of them.
slb-ends-before-start = Annealing would end at { $end }, before it starts at { $start }. Raise { FIELD("t_end_time") } or lower { FIELD("t_start_time") }.
slb-no-epoch-left = This leaves none of the { $epochs } epochs to train. Lower { FIELD("has_trained_epoch") }, or raise { FIELD("epochs") }.
slb-never-soft = The weights would be fixed from the first step, and so stay random. Raise { FIELD("epochs") } or { FIELD("t_end_time") }, or set { FIELD("slb_recipe") } to { CHOICE("slb_recipe", "tuned") }.
slb-only-rounds = The weights are fixed from the first step, so they are only rounded and never searched. Raise { FIELD("t_end_time") } or { FIELD("epochs") } ({ FIELD("qat_epochs") } for a language model) to search them.
slb-cooling = With { FIELD("t_factor") } below 1 the temperature falls, and the weights move away from their quantization levels. Use a factor above 1.
slb-too-cool = This schedule anneals too little: the temperature is only { $last } when the weights are fixed, which costs accuracy. Raise { FIELD("t_factor") } to about { $factor }.
slb-no-time = This schedule anneals too little: the temperature is only { $last } when the weights are fixed, which costs accuracy. Put { FIELD("t_start_time") } and { FIELD("t_end_time") } further apart, or raise { FIELD("epochs") } ({ FIELD("qat_epochs") } for a language model).
slb-nothing-trained = { FIELD("has_trained_epoch") } skips the start of the schedules, but the weights are random. Set it to 0, or enter the earlier run in { FIELD("init_from") }.
slb-delay-outlasts = The run's { $steps } steps end before { FIELD("act_quant_delay") } is reached, so activations are never quantized. Lower { FIELD("act_quant_delay") }.
slb-classic-needs-norm = The classic recipe has no scales, so it needs a BatchNorm after each layer, and this model has none. Set { FIELD("slb_recipe") } to { CHOICE("slb_recipe", "tuned") }.
slb-no-batch-norm = This model has no BatchNorm, so { FIELD("enable_bn_calibration") } has no effect.
conv-needs-slb = bnb and hqq quantize a transformer's linear layers, but { $model } is convolutional. Set { FIELD("quant_method") } to { CHOICE("quant_method", "slb") }, with 1, 2 or 4 bits.
conv-needs-full = LoRA adapts a transformer's linear layers, but { $model } is convolutional. Set { FIELD("tuner") } to { CHOICE("tuner", "full") }.
image-size-fixed = This model accepts images of { $size } pixels only. Leave { FIELD("image_size") } empty, and the images are resized to fit.
no-remote-python = “{ $value }” would run Python from the model's repository, which Nibble never does. Leave this parameter out, and use a model that has a tokenizer.json.
early-stopping-needs-validation = Early stopping needs validation data. Set { FIELD("valid_path") }, or set { FIELD("valid_ratio") } above 0.
length-limited = This model supports only { $limit } positions, so { FIELD("max_length") } is lowered to that.
length-beyond-training = This model was trained on up to { $limit } tokens, and does badly on longer rows. Lower { FIELD("max_length") } unless you mean to extend its context.
module-unknown = This model has no linear layer “{ $name }”. Choose from: { $known }.

## Devices

memory-short = This job needs about { $peak }, which is unlikely to fit in the { $device } available on the device. It would need about { $after } with these changes. { $changes }.
memory-short-whatever = This job needs about { $peak }, which is unlikely to fit in the { $device } available on the device. Changing the batch size, sequence length, LoRA rank or bit width, as far as this job allows, does not make it fit. Choose a smaller model or a larger device.
device-no-gpu = { $device } was requested, but Nibble finds no NVIDIA GPU on this machine. Set { FIELD("device") } to cpu or auto.
device-no-such-gpu = There is no { $device }. Choose from cuda:0 to cuda:{ $last }.
device-no-kernels = This build of libtorch has no kernels for { $device }, whose compute capability is { $capability }. Install a build that supports this GPU as docs/install.md describes (in a checkout, unset LIBTORCH and run scripts/build), or choose another device.
device-contradicts-use-cpu = { FIELD("use_cpu") } is on, but { FIELD("device") } names a GPU. Keep one of them.
device-cpu-libtorch = This machine has an NVIDIA GPU, but Nibble's libtorch has no CUDA. Install a CUDA build as docs/install.md describes (in a checkout, run scripts/build again), or set { FIELD("device") } to cpu.
device-driver = This machine has an NVIDIA GPU that libtorch cannot use; its driver may be too old (it supports CUDA { $driver }). Update the driver to 580 or later, or install a matching libtorch as docs/install.md describes (in a checkout, run scripts/build again). To train on the CPU, set { FIELD("device") } to cpu.

## Models

hub-unreachable = Cannot reach { $endpoint } ({ $detail }). Check the network, set HF_ENDPOINT to a mirror before starting Nibble, or give a local path.
hub-offline = This is not a local path and is not fully cached, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids downloads. Unset that variable, or give a local path.
hub-gated = { $id } is gated. Accept its licence at { $endpoint }/{ $id }, then start Nibble with HF_TOKEN set to that account's token.
hub-no-model = { $id } is not a local folder, and { $endpoint } has no such model that you can access. Check the spelling. For a private model, start Nibble with HF_TOKEN set.
hub-no-dataset = { $id } is not a local path, and { $endpoint } has no such dataset that you can access. Check the spelling. For a private dataset, start Nibble with HF_TOKEN set.
hub-no-such-path = { $id } has no file or folder “{ $path }”. Check its list of files on the Hub.
hub-no-revision = { $id } has no revision “{ $revision }”. Give a branch, a tag or a commit, or leave the revision empty.
hub-corrupt = The download of { $url } did not match its checksum and was discarded. Try again, or use another HF_ENDPOINT.
model-not-found = “{ $model }” is neither a folder nor a model ID. Give a folder that contains config.json, or an ID such as Qwen/Qwen3-0.6B.
model-not-built-in = “{ $model }” is not a built-in model, a folder or a model ID. Choose from { $known }, or give an ID such as microsoft/resnet-50.
embedder-steps-left-out = Nibble does not apply these modules of the model's sentence-transformers pipeline: { $steps }. The result omits them, so its embeddings differ from the original model's from the start. To avoid that, choose a model that only pools and normalizes.
model-for-images = { $model } is an image model. Set { FIELD("task") } to { CHOICE("task", "image-classification") }, or choose a language model.
init-other-architecture = That run trained a different model ({ $model }). Set { FIELD("model") } to the one that it used, or start from another run.
model-file-missing = { $model } has no { $file }. Choose a complete model in the transformers layout, or download the missing file into its folder.
model-no-safetensors = { $model } has no safetensors weights. Choose a version that has them; .bin and GGUF files are not read.
model-family-unsupported = The architecture “{ $found }” is not supported. Choose a model of one of these: { $supported }.
model-setting-unsupported = The model's config.json has { $name } = { $value }, which Nibble cannot run. Choose another model, or correct the file.
model-sizes-implausible = The sizes in the model's config.json add up to { $count } weights, which is implausible. Correct the file.
model-has-no-classifier = transformers has no ForSequenceClassification class for this model's family, so it could not load a model trained for { CHOICE("task", $task) }. Choose a model of another family, such as Qwen3.
gguf-setting-unsupported = llama.cpp does not support this model's { $name }, so its outputs would differ. Use another format, such as compressed-tensors or merged.
model-already-quantized = This model is already quantized with { $method }, which Nibble cannot train on. Choose its unquantized original, or a copy in GPTQ, AWQ, FP8, MXFP4, compressed-tensors or bitsandbytes.
tensor-file-damaged = { $path } is damaged or incomplete ({ $detail }). Delete it and download or copy it again.
tensor-missing = The weights have no tensor { $name }. Check that they and config.json belong to the same model.
tensor-shape = { $name } has the shape { $found }, but { $expected } is expected. Check that the weights and their configuration belong together.
tensor-unreadable-codes = The quantized weight { $name } is damaged, or is in a layout that Nibble does not read. Use the unquantized model.
tensor-dtype = { $name } is stored as { $dtype }, which Nibble does not read. Choose a model in float32, float16 or bfloat16.
tensor-quant-state = { $name } is quantized in a way that Nibble does not read ({ $state }). Use a checkpoint with blocks of 64, or the unquantized original.
tokenizer-failed = The tokenizer failed ({ $detail }). Check the model's tokenizer.json.
tokenizer-no-end = { $model } defines no EOS token, so it could never learn to stop. Set eos_token in its tokenizer_config.json.
template-failed = The chat template failed ({ $detail }). Correct the chat, or use another { FIELD("chat_template") }.
template-no-end = The chat template does not end a reply with a special token, so the model could never learn to stop. Use a { FIELD("chat_template") } that puts { $token } after each reply.
template-drops-reply = The chat template leaves out part of the reply (“{ $text }”). Use a { FIELD("chat_template") } that keeps it, or remove it from the data.
template-fallback = This model has no chat template. Nibble uses a plain one, with “### User:” and “### Assistant:” lines and { $token } after each reply, and saves it with the result. To use another, set { FIELD("chat_template") }.
template-untrained = This model's chat template ends replies with { $untrained }, a token that the model was never trained on and that an adapter cannot teach it. Nibble uses a plain template that ends them with { $token }, and saves it with the result. To keep the original template, choose the model's Instruct version, or set { FIELD("tuner") } to { CHOICE("tuner", "full") }.
end-token-untrained = This model was never trained on { $token } or any other special token, so an adapter could never teach it to stop. Set { FIELD("tuner") } to { CHOICE("tuner", "full") }, or choose another model.
teacher-other-vocabulary = { $model } has a different vocabulary from the student model, so their predictions cannot be compared. Choose a teacher with the same tokenizer and vocabulary size.
teacher-too-short = The teacher reads at most { $limit } tokens. Lower { FIELD("max_length") } to that, or choose another teacher.
teacher-without-weight = { FIELD("distill_weight") } is 0, so nothing is learned from the teacher. Raise it, or leave { FIELD("teacher_model") } empty.
init-no-result = { $path } contains no finished run or adapter. Choose another, or wait for that run to succeed; on a server, set { FIELD("after") } to wait for it automatically.
init-replaces-model = { FIELD("init_from") } is a fully fine-tuned model, so { $path } replaces { FIELD("model") }.
adapter-unsupported = Nibble does not support this adapter's { $name } setting. Start from a plain LoRA or DoRA adapter.
adapter-other-model = This adapter targets { $name }, which is not a linear layer in this model's blocks. Set { FIELD("model") } to the adapter's base model.
adapter-other-base = This adapter was trained on { $model }. If { FIELD("model") } has different weights, the adapter will perform poorly at first.
adapter-base-requantized = This adapter was trained on a base model quantized with { $method } to { $bits } bits. This job quantizes the original base model again, so it will not start at that run's loss.
adapter-settings-differ = This adapter was trained with different settings. To start from it, set { $needed }.
adapter-no-tokenizer = This adapter has no tokenizer of its own, so the model's is used.

## Files and runs

file-unreadable = Cannot read { $path }: { $detail }. Check the file and its permissions.
file-unwritable = Cannot write to { $path }: { $detail }. Check the permissions, or choose another folder.
disk-full = The disk that holds { $path } is full. Free some space and resume; saved checkpoints are safe.
format-too-new = { $path } has format_version { $found }, and this Nibble reads up to { $known }. Upgrade Nibble.
run-not-found = { $path } has no job.json. Give the folder of a run.
run-foreign-file = { $path } was not written by a Nibble run, which would overwrite it. Give the run a folder of its own.
run-busy = A trainer is already running in { $path }. Wait for it, or choose another --output-dir.
run-stopped = Stopped on request.
result-not-packed = { $path } is not a packed model. Give a run's folder, or the model.packed.safetensors of an slb run.
eval-no-parts = { $path } has no splits, so all of it is evaluated, not just “{ $name }”.
resume-settings-changed = This run was started with different settings ({ $changes }). Restore them to resume it, or start a new run in another folder.
resume-model-changed = The base model's weights have changed since the checkpoint. Restore the old ones (for a model on the hub, set { FIELD("model_revision") } to { $version }), or start a new run.
resume-data-changed = The data in { FIELD($name) } or its tokenizer has changed since the checkpoint. Restore the old version, or start a new run.
checkpoint-damaged = The checkpoint { $path } is damaged, so training resumes from the state before it.
best-step-used = Validation was best at step { $best } and had not improved by step { $last }, so the result has the weights of step { $best }.
best-checkpoint-lost = The best checkpoint, { $path }, is missing or damaged, so the result has the last weights.
tracker-failed = { $name } may be missing metrics ({ $detail }). Training is not affected, and events.jsonl has them all. Check that tracker's settings and connection.
wandb-no-key = Nothing is sent to Weights & Biases, because there is no API key. Run wandb login, or set WANDB_API_KEY before starting Nibble.
wandb-switched-off = Nothing is sent to Weights & Biases, because WANDB_MODE is { $mode }. Unset it to send.
steps-skipped = Steps skipped because the loss or a gradient was not finite: { $count }. If there are many, lower { FIELD("learning_rate") } or, in float16, { FIELD("init_scale") }.
loss-diverged = Training diverged: the loss was not finite at step { $step } ({ $count } in a row). Start again with a lower { FIELD("learning_rate") }, with { FIELD("max_grad_norm") } above 0, or in bfloat16 or float32 rather than float16.
diverged-after-best = Training diverged at step { $step }, so it ended there. To train for longer, start again with a lower { FIELD("learning_rate") }.
every-step-overflowed = Nothing was learned: the scaled gradients overflowed float16 in every step ({ $count }). Train for more steps so that the loss scale can settle, use bfloat16 or float32, or set { FIELD("mixed_precision") } to fp16 with a lower { FIELD("init_scale") }.
out-of-memory = Out of memory. Set { FIELD("gradient_checkpointing") } to { CHOICE("gradient_checkpointing", "on") }, lower { FIELD("max_length") }, { FIELD("train_batch_size") } or { FIELD("quant_bits") }, or choose a smaller model. With several GPUs, set { FIELD("sharding") } to { CHOICE("sharding", "full") }. If another program is using the device's memory, stop it or choose another device.
kernels-unknown = NIBBLE_KERNELS has the unsupported value “{ $value }”, which is ignored. This machine supports: { $choices }.
kernels-not-compiled = The CUDA kernels could not be compiled ({ $detail }), so training is slower and takes more memory than estimated. Use the libtorch that scripts/libtorch installs.
kernel-differs = The CUDA kernel { $name } failed its self-test ({ $detail }), so a slower fallback is used. The results are not affected; please report this with the output of “nibble doctor”.
trainer-error = The trainer failed: { $detail }. Run “nibble doctor” to check this machine; train.log has the details.
trainer-killed = The trainer was killed, which usually means that the machine ran out of memory. Resume to continue from the last checkpoint; if it happens again, lower { FIELD("max_length") } or choose a smaller model.
trainer-cannot-start = Cannot run nibble-trainer ({ $detail }). Put it next to nibble or on PATH. If libtorch has moved, point LD_LIBRARY_PATH at its lib folder; if it is missing, install it as docs/install.md describes.

## Jobs and HTTP

job-not-found = There is no such job. It may have been deleted; see the list of jobs.
job-no-such-file = This job has no file “{ $name }”. Check the name, or wait until the job has written it.
job-no-model = This job has no result yet. Wait until it has succeeded, or name one of its checkpoints.
job-key-reused = This Idempotency-Key already created job { $id }, with different parameters. Use a new key for a new job.
job-too-large = This job is unlikely to fit in memory, so nothing was queued. Change it, or start it anyway.
job-not-stoppable = This job has already ended, so there is nothing to stop.
job-not-resumable = Only a stopped or failed job can be resumed. To train again, submit a copy.
job-not-waiting = Only a queued job can be moved.
job-not-deletable = This job is running. Stop it first.
dataset-not-found = There is no such upload. It may have been deleted; see the list of datasets.
dataset-in-use = { $name } is needed by jobs that can still train: { $jobs }. Let them finish, or delete them first.
upload-empty = The file is empty. Choose one that has rows.
upload-several = Drop one file at a time. For a folder, zip it first.
upload-broken = The upload was incomplete. Try again.
http-invalid =
    { $count ->
        [one] One field needs
       *[other] { $count } fields need
    } correcting. Nothing was changed.
http-foreign-host = With no accounts, Nibble accepts requests only for localhost, not for “{ $host }”. Open it as localhost, or create an account with “nibble user add NAME --admin”.
http-cross-site = This request did not come from Nibble's own page, and was refused. A script should send a token, not a cookie; a proxy must forward the Host header.
http-bad-json = The body is not a JSON object ({ $detail }). Send one flat object of parameters.
http-bad-request = The request could not be read. Compare it with /api/v1/openapi.json.
http-not-found = There is nothing at this URL. Check it for typos.
http-wrong-method = This URL does not accept that HTTP method. The routes are in /api/v1/openapi.json.
http-too-large = The request is too large. Upload data to /api/v1/datasets and give its path.
http-disk-full = The server's disk is full, so nothing was stored. Free some space and try again.
http-internal = Something went wrong in the server. Its log has the cause.

## The command line

cli-error = error:{" "}
cli-warning = warning: { $message }
cli-device = Training on { $device }, in { $precision }.
cli-bad-update = “{ $item }” in --update has no value. Write name=value, with spaces only between items.
cli-job-malformed = { $path } is not one JSON or YAML object of parameters ({ $detail }). Correct it there.
cli-folder-in-use = { $path } contains results that are not from a Nibble run. Choose another --output-dir.
cli-already-finished = The run in { $path } has already finished. To train again, choose another --output-dir.
cli-finished = Done. The result is in { $path }.
cli-stopping = Saving a checkpoint and stopping. Press Ctrl-C again to quit at once.
cli-stopped = Stopped before the end. Run the same command again to resume.
cli-sample =
    Prompt: { $prompt }
    Before: { $before }
    After:  { $after }
serve-ready = Nibble keeps its data in { $path }. Open:
serve-stopping = Running jobs are saving a checkpoint and will resume at the next start. Press Ctrl-C again to end them at once.
serve-bad-address = “{ $address }” is not an address. Write one such as 127.0.0.1:7860.
serve-cannot-listen = Cannot listen on { $address } ({ $detail }). Choose another port with --addr.
serve-already-running = Another Nibble server is using { $path }. Use that one, or choose another --data-dir.
doctor-libtorch = Nibble { $nibble }, libtorch { $version } ({ $build } build)
doctor-driver = NVIDIA driver: supports CUDA { $cuda }
doctor-no-driver = NVIDIA driver: none
doctor-cpu = cpu: { $threads } threads, { $memory }
doctor-chosen = Jobs will run on { $device }.
doctor-ok = ok
doctor-failed = FAILED: { $reason }
doctor-no-learning = the loss did not decrease
doctor-differs = the losses differ from the CPU's
doctor-total = Checks passed: { $passed }. Failed: { $failed }.

model-has-no-router = This model is not a mixture of experts, so it has no router to balance. Set this to 0.
router-has-no-aux-loss = This model's router balances its experts with a fixed bias, and has no auxiliary loss. Set this to 0.
experts-adapted-together = LoRA adapts all of a layer's experts together, and treats their { $gate } and { $up } as one matrix. List both or neither, without an expert index.
experts-need-plain-lora = PEFT cannot load an adapter that uses { FIELD($name) } on a model's experts. Turn it off, or exclude the experts by setting { FIELD("target_modules") } to { $modules }.
compressed-tensors-needs-separate-experts = transformers cannot load this family's experts from compressed-tensors. Use GGUF for a low-bit file.
calibrated-experts-only-in-nibble = transformers cannot load this family's experts from compressed-tensors, so only Nibble can load the calibrated base model. Export a merged model or GGUF to use it elsewhere.
experts-skipped-together = All of a layer's experts must have the same format. List them without an expert index.
