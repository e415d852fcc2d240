## Run folders

run-folder-vanished = The run folder { $path } was deleted or moved while the job was running. If it was moved, move it back and resume. Otherwise resuming starts again from the first step.
run-job-truncated = The job.json in { $path } is empty or truncated. Restore it from a backup, or have nibble train recover it from a checkpoint, if the folder has one.
run-job-recovered = The job.json in { $path } is empty or truncated, so the run's parameters were read from a checkpoint.
run-summary-truncated = The summary.json in { $path } is empty or truncated, so the run is finished again from its last checkpoint.
run-summary-lost = The summary.json in { $path } is empty or truncated, and no checkpoint is left to rebuild it from. The result in model/ is untouched. Restore the file from a backup, or train again in another --output-dir.
result-not-finite = Training diverged: after step { $step }, the weights or their loss are not finite. Start again with a lower { FIELD("learning_rate") }, with { FIELD("max_grad_norm") } above 0, or in bfloat16 or float32 rather than float16.

## The Hub

hub-forbidden = { $endpoint } refuses access to { $id } ({ $detail }). If it is gated, accept its licence at { $endpoint }/{ $id }, then start Nibble with HF_TOKEN set to a token of that account that may read gated repositories.
hub-bad-token = { $endpoint } does not accept the token, which may have expired or been revoked. Start Nibble with HF_TOKEN set to a valid one, or remove the token to use public repositories.
hub-retrying = A request to the Hub failed ({ $detail }). Trying again in { $seconds } s.
hub-files-unconfirmed = { $id } is read from the cache, on the assumption that it has none of these files: { $files }. If it has one, the result may differ. { $reason }

modelscope-unreachable = Cannot reach { $endpoint } ({ $detail }). Check the network, set MODELSCOPE_ENDPOINT to another address before starting Nibble, or give a local path.
modelscope-corrupt = The download of { $url } did not match its checksum and was discarded. Try again.
modelscope-forbidden = { $endpoint } refuses access to { $id } ({ $detail }). If it is gated, request access on its page there. Then start Nibble with MODELSCOPE_API_TOKEN set to a valid token of that account.
modelscope-no-model = { $id } is not a local folder, and { $endpoint } has no such model that you can access. Check the spelling, which may differ from that on Hugging Face. For a private model, start Nibble with MODELSCOPE_API_TOKEN set.
modelscope-no-dataset = { $id } is not a local path, and { $endpoint } has no such dataset that you can access. Check the spelling, which may differ from that on Hugging Face. For a private dataset, start Nibble with MODELSCOPE_API_TOKEN set.
modelscope-no-revision = ModelScope has no { $id } at the revision “{ $revision }”. Check the ID, and give a branch or a tag, or leave the revision empty for master.

fetch-not-an-id = “{ $id }” is not an ID on a hub. Give one such as owner/name. A local path needs no fetching.
fetch-neither = { $id } is neither a model nor a dataset that can be fetched. { $model } { $dataset }
fetch-dataset-revision = A job reads a dataset at its default branch, so no other revision is fetched. Leave out --revision.
fetch-from-cache = The files are cached, but Nibble could not check whether they are up to date. { $reason }
fetch-file = Fetching { $file }

suggestions-on-gpu = ✓ fits in the GPU's { $memory }, and ✗ does not. Each figure is the estimated peak memory with these settings, if every row has { $length } tokens. Shorter rows reduce it, as does gradient checkpointing, which by default turns on when memory is tight.
suggestions-on-cpu = ✓ fits in the { $memory } of main memory, and ✗ does not. Each figure is the estimated peak on the CPU with these settings, if every row has { $length } tokens. Shorter rows reduce it, as does gradient checkpointing, which by default turns on when memory is tight.
suggestion-fits = The estimated peak leaves at least 10% of the memory free.
suggestion-too-large = The estimated peak is over 90% of the memory. Choose this model to see whether other settings make it fit.
suggestion-unsuited = needs other settings
