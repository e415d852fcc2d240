## Frame

language-name = English
nav-new = New job
nav-jobs = Jobs
offline = The server does not answer. This page will catch up once it does.
error-back = Go to the jobs

## The form

form-lead = Pick a model and data, then start. Everything else has a default.
form-lead-sample = Filled in for a first try: teach a small model to call itself Nibble, in a few minutes on a CPU.
form-lead-shapes = Filled in for a first try: tell four shapes apart with low-bit weights, in about a minute and with no download.
form-busy = Checking the model and the data. This takes a few seconds…
form-essentials = Model and data
form-check = Check only
form-start = Start training
form-upload = Upload a file…
form-uploading = Uploading
form-sample = Built-in sample
form-changed = changed:
schedule-by-epoch = Temperature by epoch, on a log scale
schedule-by-step = Temperature by step, on a log scale
schedule-hard = Hard
form-verdict = Ready to start. Steps: { $steps }. Training rows: { $train }. Validation rows: { $valid }.

## The list

list-all = All
list-job = Job
list-status = Status
list-progress = Progress
list-quantization = Quantization
list-created = Created
list-older = Older jobs
list-empty = No jobs yet
list-empty-filter = No jobs with this status
list-empty-next = The form opens with a sample that is ready to train.
status-queued = Queued
status-running = Running
status-stopping = Stopping
status-stopped = Stopped
status-succeeded = Succeeded
status-failed = Failed

## A job

job-clone = Copy to a new job
job-first = Move to the front
job-stop = Stop
job-resume = Resume
job-delete = Delete
job-delete-confirm = Delete this job, with its checkpoints and its result?
job-download = Download the result
job-onnx = ONNX
job-packed = Packed file
job-unquantized = not quantized
job-waiting = Number { $place } in the queue, waiting for a running job to end
job-stopping = Saving a checkpoint, then stopping
job-took = Finished in { $time }
job-has-checkpoint = Can resume from step { $step }
job-has-no-checkpoint = No checkpoint yet; resuming starts from the beginning
job-saved-in = · saved in
job-loss = Loss
job-log = Log
job-whole-log = Whole log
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
sample-pending = Asked again when training ends.
sample-others = Other samples
sample-reference = The answer in the data
sample-nothing = (no text)
matrix-title = Confusion matrix
matrix-help = Each row is a true class, and each column a predicted one.
matrix-partial = Only the most confused classes are shown; predictions.json has them all.
gallery-title = Sample predictions
gallery-truth = really
figure-accuracy = Validation accuracy
figure-split-accuracy = Accuracy on { $split }
figure-images = { $rate } images/s
figure-temperature = Temperature
figure-against-float = Against float
figure-smaller = { $ratio }× smaller than { $float }
figure-steps = Steps
figure-loss = Training loss
figure-valid-loss = Validation loss
figure-valid-accuracy = Token accuracy
figure-speed = Speed
figure-device = Device
figure-memory = Peak memory
figure-size = Model size
figure-skipped = Skipped steps
figure-split-loss = Loss on { $split }
phase-start = Starting the trainer
phase-data = Reading the data
phase-download = Downloading the model
phase-load = Loading the model
phase-evaluate = Validating
phase-sample = Generating answers
phase-train = Training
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
