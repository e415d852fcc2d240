## Requests that change something on a hub or at a provider

service-unreachable = Cannot reach { $endpoint } ({ $detail }). Check the network and the proxy variables, and try again.
service-forbids = { $endpoint } denies access ({ $detail }). Use a token with write access to this account or organization.
service-refuses = { $endpoint } refuses the request ({ $detail }). Fix the problem that it reports, and try again.
service-offline = HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids requests to a hub. Unset it before starting Nibble.

## Pushing

phase-hash = Computing checksums
phase-upload = Uploading
push-no-hf-token = Writing to Hugging Face needs a token with write access. Set HF_TOKEN before starting Nibble, or run hf auth login.
push-no-modelscope-token = Writing to ModelScope needs a token. Set MODELSCOPE_API_TOKEN before starting Nibble, or run modelscope login.
push-bad-repo = “{ $id }” is not a valid repository ID. Write OWNER/NAME or NAME, each with at most 96 characters: letters and digits, with a single -, _ or . between them.
push-no-model = { $path } is neither a run nor an export with Nibble's model card. Give a run's folder, or the output of nibble export.
push-unfinished = The run in { $path } has no result yet. Let it finish, or export one of its checkpoints with nibble export --checkpoint and push that.
push-repo-is-public = { $id } is public, and this push is private, so nothing was sent. Choose another repository, or make the push public: use --public on the command line, or set { FIELD("hub_private_repo") } to { CHOICE("hub_private_repo", "false") } in a job.
push-ignored-file = The .gitignore of { $id } excludes { $file }. Remove that rule, or choose another repository.
push-needs-xet = { $id } accepts large files only through Xet, which Nibble does not support. Choose another repository, or send the folder with hf upload.
push-stays-private = { $id } already existed, and stays private. Change its visibility on its settings page.
push-local-base = This adapter's base model is a folder on this machine, { $path }, so others cannot load it from the hub alone. Push a merged export for them.
push-other-weights = { $id } also contains other weights, which may be loaded instead of these: { $files }. Delete them there, or push to a new repository.
push-skipped = The result will not be pushed. { $reason }
push-done = Pushed to { $url }
push-after-training-failed = Training has finished, but the push has not. { $reason } Run the same command again, or nibble push, to resume it.
push-needs-own-token = Only an admin may push with the server's token. Enter your own token on the job's Push page, or as token in the API.
push-token-forgotten = The server restarted, and it does not store users' tokens. Start this push again; what was already uploaded is not sent twice.
push-bad-token = A token has no spaces and only ASCII characters. Copy it from the hub's settings again.
push-no-such-export = This job has no finished export “{ $name }”. Create it on the Export page first.
push-not-found = This job has no such push.
push-cancelled = This push was cancelled. Start it again to resume it.

pushes-title = Push
pushes-what = Model
pushes-hub = Hub
pushes-token = Access token
pushes-server-token = The server's token
pushes-help = The model and its model card are uploaded in one commit. A token that you enter here is used once and not stored.
pushes-public = Public: anyone can download it
pushes-is-private = private
pushes-is-public = public
pushes-not-yours = Only the job's owner or an admin can push it.
pushes-nothing = There is nothing to push yet. Let the job finish, or export one of its checkpoints.
pushes-cancel = Cancel
pushes-forget = Remove from this list

api-pushJob = Pushes a job's result or an export to a hub
api-listPushes = Lists a job's pushes
api-getPush = Returns one push
api-deletePush = Cancels a push or deletes its record, leaving the repository unchanged

param-push_to_hub = Push the result to the hub
    .help = When the job succeeds, its result and model card are uploaded to the selected hub.
param-hub_model_id = Repository
    .help = Enter OWNER/NAME, or just NAME to use the access token's account. The repository is created if it does not exist.
    .absent = Named after the job
param-hub_private_repo = Private repository
    .help = A new repository is created as private, and nothing is pushed to an existing public one.
