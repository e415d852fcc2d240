## A copy of a data folder

rented-by-original = This job is a copy of the one in { $path }, which keeps the rented machine. Follow or stop it there, or resume this copy to rent a machine of its own.

## ray.yaml and rented.yaml

cluster-bad-pass-env = entry { $number } of pass_env is not a variable's name. Write the name alone, such as WANDB_API_KEY, and set its value in the server's environment.
rented-sync-too-slow = a machine would learn of a stop too late to save a checkpoint. Make sync_seconds, which is 60 by default, shorter than grace_seconds.
