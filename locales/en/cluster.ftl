## Several processes

processes-need-gloo = This build cannot run several processes on the CPU, because Gloo's headers were missing. Install them (libgloo-dev on Debian and Ubuntu) or set GLOO_INCLUDE, and build again; or keep { FIELD("num_processes") } at 1.
processes-need-nccl = This build cannot use several GPUs in one job, because NCCL's or CUDA's headers were missing. Unset LIBTORCH and run scripts/build again, or keep { FIELD("num_processes") } at 1.
processes-too-few-gpus = { $count } processes need a GPU each, but this machine has only { $gpus } from the chosen device onwards. Lower { FIELD("num_processes") }.
processes-too-few-slots = { $count } processes need a CPU slot each, and this server has { $slots }. Lower { FIELD("num_processes") }, or start the server with --slots { $count }.
processes-not-for-trees = gbdt trains in a single process. Use one process, or choose mlp.
processes-cannot-split = A batch of { $batch } rows cannot be split evenly among { $count } processes. Set { FIELD("train_batch_size") } to a multiple, such as { $nearest }, or turn { FIELD("split_batches") } off.
processes-differ = The job's processes found different data, weights or device types. Make sure that each path has the same content on every machine, and set { FIELD("device") } to cpu or cuda.
trainer-rank-lost = Another process of the job has died or is not responding. The job can resume from its last checkpoint.
idle-with-one-process = it has only one process.
launch-bad-variable = { $name } is missing or invalid. With WORLD_SIZE above 1, set RANK (from 0), MASTER_ADDR and MASTER_PORT; to train in one process, unset WORLD_SIZE.
launch-port-busy = Cannot listen on port { $port } ({ $detail }). Choose another MASTER_PORT.
waits-for-slots = it needs { $count } slots at once, and waits for { $jobs }

## Remote backends

backend-unknown = There is no such backend. Choose one of those that are set up: { $choices }.
backend-only-local = The only backend that is set up here is local. Any other needs a server with a slurm.yaml, a ray.yaml or a rented.yaml in its data folder.
cluster-file-faulty = Cannot use { $path }: { $reason }
cluster-unparsed = correct it as { $manual } shows. { $detail }
cluster-bad-name = “{ $name }” is not a valid profile name. Give each profile a unique name of 1 to 64 characters, with no leading or trailing space.
cluster-needs-gpu-memory = profile “{ $name }” has GPUs. Add gpu_memory_gib, so that the form can tell whether a job fits.
cluster-bad-gpu-type = profile “{ $name }” has a gpu_type that cannot be used. Give one name, such as a100, and put the count in gpus.
cluster-too-large = profile “{ $name }” has more than 1,024 processes. Lower nodes or gpus.
cluster-limit-too-short = profile “{ $name }” leaves no time to train. Make time_limit_minutes more than a minute longer than grace_seconds.
profile-chooses-device = On a remote backend, the profile decides the GPUs. Set { FIELD("device") } to auto, and pick a profile that has GPUs.
profile-changed = The profile “{ $name }” is gone, or no longer has this job's number of processes. Ask the admin to restore it, or copy this to a new job.
profile-size =
    { $nodes ->
        [one] 1 node
       *[other] { $nodes } nodes
    } { $gpus ->
        [0] without GPUs
        [one] × 1 GPU
       *[other] × { $gpus } GPUs
    }

## Slurm

slurm-refused = Slurm refused the job ({ $detail }). Ask the admin to check Slurm's programs and the profile in slurm.yaml, then resume.
trainer-slurm-cannot-start = The trainer did not start on the cluster ({ $detail }). Ask the admin to check that the nodes can access the trainer, libtorch and the data folder, then resume.
trainer-slurm-no-progress = The job ended four times on the cluster without a new checkpoint. The log says why; most often its profile has too little memory or time. Fix that, then resume.
slurm-waiting = Waiting in Slurm
slurm-silent = Slurm is not responding, or will not accept the job yet. Nibble keeps trying, and nothing is lost. ({ $detail })
figure-slurm-job = Slurm job
waits-for-profile = its profile is at its limit of Slurm jobs: { $jobs }
slurm-pending =
    { $kind ->
        [Resources] Waiting for enough nodes to become free
        [Priority] Waiting behind jobs of higher priority
        [BeginTime] Slurm will start it again shortly
        [Limit] Waiting because an account limit has been reached
        [JobHeldUser] Held until someone releases it
        [JobHeldAdmin] Held until an admin of the cluster releases it
        [ReqNodeNotAvail] Waiting for nodes that are down or reserved
        [Nodes] Waiting for nodes that are down or reserved
       *[other] Waiting for Slurm to run it
    } (Slurm says: { $reason })
