## Ray

param-ray_profile = Ray profile
    .help = The admin defines these profiles. Each sets the nodes, GPUs and number of processes.
    .absent = The first profile
ray-bad-address = address must be the URL of Ray's dashboard, such as http://head:8265, with no password in it. A token belongs in RAY_AUTH_TOKEN.
ray-no-profiles = it has no profile. Add one, such as {"{"}name: one-cpu{"}"}, or remove the file.
ray-bad-resource = profile “{ $name }” cannot ask for “{ $resource }” in resources. Use cpus, gpus and memory_gib for Ray's own resources, and give a custom one a whole number or a fraction from 0.0001 to 1.
ray-not-set-up = This server no longer has a ray.yaml. Ask the admin to restore it, or copy this to a new job on another backend.
ray-refused = Ray refused the request ({ $detail }). Ask the admin to check the address and the profile in ray.yaml, then resume.
ray-not-ray = The service at { $address } is not Ray's Jobs API. Ask the admin to put the address of Ray's dashboard in ray.yaml, then resume.
ray-unauthorized = Ray did not accept this server's credentials (HTTP { $status }). Ask the admin to set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE to disabled if it has none, then resume.
trainer-ray-cannot-start = The trainer did not start on Ray ({ $detail }). Ask the admin to check python and trainer in ray.yaml, and that every node, including the head, can access the data folder. Then resume.
trainer-ray-no-progress = The job ended four times on Ray without a new checkpoint. The log and Ray's dashboard say why; most often a node has too little memory, or nodes are lost before the job saves. Fix that or lower { FIELD("save_step") }, then resume.
ray-waiting = Waiting in Ray
ray-pending = Ray has accepted the job, and is starting its driver
ray-waits-for-nodes = Waiting for Ray to allocate nodes. “ray status” shows what is free
ray-silent = Ray is not responding, or will not accept the job yet. Nibble keeps trying, and nothing is lost. ({ $detail })
figure-ray-job = Ray job
waits-for-ray-profile = its profile is at its limit of Ray jobs: { $jobs }
