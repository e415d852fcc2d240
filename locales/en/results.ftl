## Charts and comparisons

job-views = Pages of this job
job-overview = Overview
chart-value = Value
chart-gradient-norm = Gradient norm
chart-tokens-per-second = Tokens a second
chart-images-per-second = Images a second
chart-memory = Peak memory, MiB
chart-smoothing = Smoothing
chart-zoom-hint = Drag across a chart to zoom
chart-unzoom = Show all steps
chart-csv = Curves as CSV
compare-title = Compare
compare-ticked = Compare ticked
compare-untick = Clear
compare-empty = Tick some jobs in the list to overlay their curves and see where their parameters differ.
compare-csv = Table as CSV
compare-first-drawn = The charts show the first { $count } jobs. Tick others in the list to see theirs.
compare-bad-number = “{ $value }” is not a job's number. Give numbers such as 1,2,3.
compare-too-many = At most { $limit } jobs can be compared at once. Choose fewer.

## Sweeps

ladder-start = Compare bit widths
ladder-help = Queues this job in float and at each bit width, and plots quality against size
ladder-heading = Bit widths compared, sweep { $id }
sweep-link = Sweep { $id }
sweep-title = Sweep over parameters
sweep-help = A parameter on each line, with its values. Each combination becomes a job.
sweep-start = Start the sweep
sweep-stop = Stop all
sweep-not-found = There is no such sweep. Its jobs may all have been deleted.
sweep-needs-grid = A sweep needs either a grid, with a list of values for each parameter, or “ladder”: true.
sweep-needs-list = The grid gives no list of values for { $name }. Give one, as in learning_rate = 1e-4, 3e-4; in JSON, an array.
sweep-too-large = The grid has more than { $limit } combinations. Give fewer values, or divide it into several sweeps.
sweep-fault-in = With { $choices }: { $reason }
field-unknown = There is no field “{ $name }” here. The fields are: { $known }.
tradeoff-title = Quality against model size
tradeoff-question = The smallest that is good enough
tradeoff-apply = Apply
tradeoff-pending = Each job appears here as it finishes.
tradeoff-unscored = No job here has a final evaluation. Resume one that is unfinished, or train with validation data.
tradeoff-choice = { $name }: { $size }, { $ratio } times smaller than { $reference }. { $quality } { $score }, against { $best }.
tradeoff-none-smaller = Nothing smaller than { $name } is within the tolerance. { $quality } { $score }.
tradeoff-so-far = Some jobs have yet to finish.

## The playground

playground-title = Playground
playground-message = Your message
playground-opening = A text to continue
playground-keys = Enter sends; Shift+Enter starts a new line
playground-own-system = As in training
playground-temperature = Temperature
playground-max-tokens = Most tokens
playground-with-base = Beside the base
playground-send = Send
playground-forget = Clear
playground-drop = Drop an image here, or choose one
playground-idle = The model loads when it is first asked, and unloads when nobody has asked for a while.
playground-waiting = Waiting for the model
playground-cut = Cut off at the limit on tokens
playground-lost = The server did not answer. Check that it is running, and send again.
playground-needs-scripts = The playground needs JavaScript. Without it, use nibble predict.
playground-from-scripts = Ask from a script
playground-on-gpu = Running on { $device }, until a job needs it.
playground-on-cpu = Running on the CPU.
playground-gpu-taken = Running on the CPU, which is slower: no GPU with room for this model was free when it was loaded.
playground-made-way = A training job has taken the GPU. Ask again, and the model will load elsewhere.
playground-closed = The model was unloaded. Ask again.
playground-no-memory = This model needs about { $needed }, and only { $free } is free. Try again when a job has ended.
trainer-playground-died = The model's process ended, perhaps for want of memory. Ask again; the server's log has any details.
question-needs-text = This model takes text. Give a text, or a list of messages.
question-needs-image = This model takes an image. Give its file's bytes in base64.
question-too-long = The conversation has { $tokens } tokens, and must have fewer than { $limit }. Shorten it, or start a new one.
question-bad-stop = stop must be a text, or a list of at most { $limit } texts, none of them empty.
openai-no-model = “{ $name }” is not a language model's job that has succeeded. /v1/models lists them, with names such as job-7.
openai-unsupported = Nibble does not support { $name }. Leave it out.
base-changed = The weights in { $model } have changed since this run was trained on them, so its results may differ. Put the earlier weights back.

## Exports

exports-title = Export
exports-made = Exports
exports-download = Download
exports-waiting = Waiting for another export to end
exports-check = Loss { $loss } on { $rows } evaluation rows, where the run's is { $run_loss }.
exports-gguf-type = Type of weights
exports-merge-into = Merge into
exports-into-dequantized = The quantized base, as in training
exports-into-original = The original base
exports-not-yours = Only this job's owner or an admin can make an export. Anyone can download one.
format-of-export-adapter = Adapter
    .help = The LoRA weights alone. PEFT loads them over the base.
format-of-export-merged = Whole model
    .help = One model in float, with any adapter merged in. It needs no base beside it.
format-of-export-bnb = bitsandbytes
    .help = Merged, and quantized again at this job's width, for transformers. That costs some of the tuning, so its loss is measured.
format-of-export-packed = Packed
    .help = The very weights that were trained, at the size that this job reports. Nibble loads it.
format-of-export-gguf = GGUF
    .help = For llama.cpp, with the tokenizer and the chat template, and a Modelfile for Ollama.
format-of-export-onnx = ONNX
    .help = One file with the preprocessing and the labels, for ONNX Runtime.
export-unsuited = { $reason } It can be exported as: { $others }.
export-needs-adapter = This model has no adapter.
export-needs-width = bitsandbytes has only 4 and 8 bits, and this run has neither.
export-needs-language-model = This is not a language model.
export-needs-images = This is no image classifier or regressor.
export-needs-run = A packed file by itself can only become ONNX. Export from the run's folder.
export-option-idle = { $name } has no effect on this format. Leave it out, or choose one of: { $formats }.
export-exists = { $path } is there already, and nothing was replaced. Give another place.
export-no-original = This base is stored quantized, so its original weights are not here. Merge into dequantized.
export-no-evaluation = The run had no evaluation rows.
export-unchecked = The export's loss was not measured. { $reason }
export-tokenizer = llama.cpp would tokenize differently from this model's tokenizer ({ $detail }). Export as merged, and convert that with llama.cpp's own script.
job-being-exported = This job is being exported. Try again when that has ended.
tradeoff-float = the float model
tradeoff-left-out = Left out, for another task or other evaluation rows than #{ $first } has: { $jobs }.
question-bad-image = That file is damaged, or is not PNG, JPEG, WebP or BMP. Try another.
tradeoff-tolerance-rise = { $metric } may be higher by, %
tradeoff-tolerance-fall = { $metric } may be lower by, points
