## Choosing a rented machine

param-hf_jobs_flavor = Machine type
    .help = This hardware flavor is rented from Hugging Face Jobs. It sets the GPUs and the number of processes.
    .absent = The first that the admin offers
rented-ngc-retired = { $value } needs NGC's batch jobs (Base Command), which NVIDIA's own client no longer offers. The nearest are nvcf-h100x1, nvcf-h100x2, nvcf-h100x4 and nvcf-h100x8.
autotrain-backend = backend: { $backend } rents a machine only on a server whose rented.yaml offers it. With nibble train, or on a server that has no other backend, the job runs locally instead.
rented-from-checkpoint = A rented machine cannot start from another run's checkpoint. Export that checkpoint with --format merged, and start from the export.
rented-needs-folder = Only this file would be sent to the rented machine, without any images that it refers to. Give the folder or the zip that contains both.
billing-title = Rent this machine?
billing-title-sweep = Rent a machine for each job of this sweep?
billing-prices = Provider's page
billing-terms = The provider bills the server's account until the job ends, for at most { $limit } on one machine. A machine that is lost is replaced. The job's data and any local models go to a private Hugging Face repository, which is deleted afterwards. Nothing has been rented yet.
billing-confirm = Rent and start
billing-again = This rents a machine again ({ $machine }), and the provider bills for it. Continue?

## rented.yaml

rented-unknown-name = “{ $name }” is not allowed in { $key }. Choose from { $choices }.
rented-bad-image = image must name Nibble's container image in a registry that the providers can pull from, as REGISTRY/NAME:TAG.
rented-bad-namespace = namespace must be the name of one user or organization on Hugging Face.
rented-limit-too-short = it leaves no time to train. Make time_limit_minutes longer than grace_seconds, which is 900 by default.

## A job on a rented machine

rented-not-offered = This server no longer offers this job's machine on { $backend }. Ask the admin to restore it in rented.yaml, or copy this to a new job on another backend.
rented-no-ngc-key = NVIDIA Cloud Functions needs a personal key, which begins with nvapi-, in NGC_CLI_API_KEY, and its organization in NGC_CLI_ORG. Ask the admin to set both before starting Nibble, then resume.
rented-name-not-utf8 = The name of { $path } is not UTF-8, so it cannot be sent to a rented machine. Rename it, or give the data as a zip.
rented-repo-public = The Hub has made { $id } public although Nibble asked for a private repository, so nothing was sent. Ask the admin to check the namespace's settings, then resume.
rented-repo-gone = The repository { $id }, through which the machine reported its progress, was deleted. Resume the job to continue from its last checkpoint on this server.
rented-illegible = Cannot read { $name } on the Hub ({ $detail }). Stop the job, and ask the admin to check that the container image has this version of Nibble.
rented-other-version = The container image has Nibble { $image }, but the server has { $server }. Ask the admin to set an image of the server's version in rented.yaml, then resume.
rented-time-limit = The machine reached its time limit, and was released. Resume the job to rent another and continue from the last checkpoint.
trainer-rented-cannot-start = The provider did not start Nibble's container ({ $detail }). Ask the admin to check the image in rented.yaml and the provider's log, then resume.
trainer-rented-no-progress = The job lost four machines without a new checkpoint. The log says why; most often the machine has too little memory. Choose a larger one or lower { FIELD("save_step") }, then resume.
rented-waiting = Waiting for its machine
rented-starting = Waiting for the machine to start and report (the provider says: { $state })
rented-releasing = Releasing the machine and deleting its repository
rented-silent = The provider or the Hub is unreachable. Nibble keeps trying, and the machine's time limit still applies. ({ $detail })
figure-rented-machine = Rented machine
figure-rented-name = Name at the provider
waits-for-rented-machine = the admin's limit on machines of this type has been reached, by { $jobs }
