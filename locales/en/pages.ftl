## Frame

language-name = English
nav-new = New job
nav-jobs = Jobs
nav-datasets = Datasets
offline = The server is not responding. This page will update once it does.
error-back = Back to jobs

## The form

form-lead = Pick a model and a dataset, then start. Everything else has a default.
form-lead-sample = Filled in for a first try: teach a small model to call itself Nibble, in about a minute on a CPU.
form-lead-shapes = Filled in for a first try: classify four shapes with low-bit weights, in about a minute and with no download.
form-busy = Checking the model and the data. This takes a few seconds…
form-essentials = Model and data
form-check = Check only
form-start = Start training
form-upload = Upload a file…
form-uploading = Uploading
form-sample = Built-in sample
form-preview = Preview and choose columns
form-format-question = Where will the model run?
form-format-help = Choose a runtime to train directly in its format with QAT, so the file that you deploy is exactly the model that you trained. Otherwise the job trains a LoRA adapter, which is faster.
form-changed = set by you:
schedule-by-epoch = Temperature by epoch, on a log scale
schedule-by-step = Temperature by step, on a log scale
schedule-hard = Weights fixed

## Estimate

estimate-title = Estimate
estimate-ask = “Check only” estimates the steps, memory and time without queueing the job.
estimate-busy = Estimating the steps, memory and time…
estimate-rows = Training / validation rows
estimate-file-size = Size of the exported model
estimate-memory-of = about { $peak } of { $device }
estimate-time = Training time
estimate-time-like = about { $time }, based on job #{ $job }
estimate-no-time = Known once a similar job has run here
estimate-apply = Make these changes
estimate-anyway = Start anyway
estimate-fault = { $field }: { $reason }

## Datasets

datasets-drop = Drop a file here, or click to choose one
datasets-formats = CSV, TSV, JSON, JSONL, Parquet, xlsx, text, CoNLL or zip, up to { $limit }.
datasets-upload = Upload
datasets-elsewhere = On the server or a hub
datasets-elsewhere-help = Enter a file, a folder with train, valid and test splits, or a dataset ID such as openai/gsm8k/main.
datasets-preview = Preview
datasets-empty = No uploads yet
datasets-empty-next = Add a file above to preview it as a model will see it, or look at the built-in sample first.
datasets-file = File
datasets-size = Size
datasets-uploaded = Uploaded
datasets-needed-by = Needed by
datasets-delete-confirm = Delete this file from the server?

## A preview

preview-busy = Reading the data. A gigabyte takes about ten seconds…
preview-update = Update
preview-use = Use in a new job
preview-back = Back to the job
preview-no-tokens = The rows are shown without tokens. { $reason }
preview-detected = Detected: { $column }
preview-unused = Not used
preview-automatic = Detect automatically
preview-rows = Rows
preview-valid-rows = Validation rows
preview-skipped = Skipped rows
preview-shared = Also in validation
preview-classes = Classes
preview-balance = Class balance
preview-line = Line { $line }
preview-examples = What the model will see
preview-trained = Trained on
preview-context = Context only
preview-cut = Truncated by { FIELD("max_length") }
lengths-title = Tokens per row
lengths-summary = The median is { $median } and the longest { $longest }; { $trained }% of the tokens are trained on.
lengths-none-cut = No row is truncated by { FIELD("max_length") } ({ $limit }).
lengths-cut = { $share }% of the rows are longer than { FIELD("max_length") } ({ $limit }).
lengths-sampled = This is based on a random sample of { $rows } rows.

## The list

list-all = All
list-job = Job
list-status = Status
list-progress = Progress
list-quantization = Quantization
list-created = Created
list-older = Older jobs
list-empty = No jobs yet
list-empty-filter = No job matches
list-empty-next = The form opens with a sample that is ready to train.
status-queued = Queued
status-running = Running
status-stopping = Stopping
status-stopped = Stopped
status-succeeded = Succeeded
status-failed = Failed

## A job

job-clone = Copy to a new job
job-compress = Compress
job-compress-help = Opens a new job that quantizes this result with QAT, for llama.cpp or vLLM
job-first = Move to the front
job-stop = Stop
job-resume = Resume
job-delete = Delete
job-delete-confirm = Delete this job, with its checkpoints and its result?
job-download = Download the result
job-unquantized = not quantized
job-waiting = Number { $place } in the queue: { $reason }
job-stopping = Saving a checkpoint, then stopping
job-took = Finished in { $time }
job-has-checkpoint = Can resume from step { $step }
job-has-no-checkpoint = No checkpoint yet; resuming starts at the first step
job-saved-in = · saved in
job-loss = Loss
job-log = Log
job-whole-log = Full log
job-no-log = The log starts when the job does.
job-settings = Settings
chart-step = Step
chart-train = Training
chart-valid = Validation
chart-empty = The curve appears with the first step.
sample-title = Before and after
sample-prompt = Prompt
sample-before = Before training
sample-after = After training
sample-pending = This is generated when training ends.
sample-others = Other samples
sample-reference = Reference answer
sample-nothing = (no text)
matrix-title = Confusion matrix
matrix-help = Each row is a true class, and each column a predicted one.
matrix-partial = Only the most confused classes are shown; predictions.json has them all.
gallery-title = Sample predictions
gallery-truth = actual:
figure-images = { $rate } images/s
figure-temperature = Temperature
figure-against-float = Compression
figure-smaller = { $ratio }× smaller than { $float }
figure-steps = Steps
figure-loss = Training loss
figure-valid-loss = Validation loss
figure-valid-accuracy = Next-token accuracy
figure-speed = Speed
figure-device = Device
figure-precision = Precision
figure-memory = Peak memory
figure-size = Model size
figure-skipped = Skipped steps
phase-start = Starting the trainer
phase-data = Reading the data
phase-download = Downloading
phase-load = Loading the model
phase-evaluate = Validating
phase-sample = Generating replies
phase-train = Training
phase-generate = Generating training rows
phase-teach = Recording the teacher's predictions
phase-calibrate = Calibrating the low-bit weights
phase-save = Saving the result

## Time

time-left = about { $time } left
time-seconds = { $seconds } s
time-minutes = { $minutes } min { $seconds } s
time-hours = { $hours } h { $minutes } min
ago-now = just now
ago-minutes = { $count } min ago
ago-hours = { $count } h ago
ago-days = { $count } d ago
