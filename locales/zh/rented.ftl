## 选择租用的机器

param-hf_jobs_flavor = 机型
    .help = Hugging Face Jobs 的硬件规格（flavor），决定 GPU 和进程数。
    .absent = 管理员开放的第一种
rented-ngc-retired = { $value } 依赖 NGC 的批处理任务（Base Command），而 NVIDIA 官方客户端已不再提供该功能。最接近的后端是 nvcf-h100x1、nvcf-h100x2、nvcf-h100x4 和 nvcf-h100x8。
autotrain-backend = backend: { $backend } 只在 rented.yaml 开放了该后端的服务器上才会租用机器。使用 nibble train，或服务器没有其他后端时，任务会改在本机运行。
rented-from-checkpoint = 租用的机器不能从其他任务的检查点开始训练。请先用 --format merged 导出该检查点，再从导出结果开始。
rented-needs-folder = 这样只会把这一个文件传到租用的机器上，不含它引用的图片。请改填同时包含两者的目录或 zip。
billing-title = 要租用这台机器吗？
billing-title-sweep = 要为这组实验的每个任务各租一台机器吗？
billing-prices = 云平台说明
billing-terms = 云平台会向服务器所用的账号计费，直到任务结束；每台机器最多使用 { $limit }，机器丢失时会自动另租一台。任务的数据和本地模型会上传到 Hugging Face 的私有仓库，用完即删。目前还没有租用任何机器。
billing-confirm = 租用并开始
billing-again = 这会再次租用机器（{ $machine }）并产生费用。要继续吗？

## rented.yaml

rented-unknown-name = { $key } 不能填“{ $name }”。可选：{ $choices }。
rented-bad-image = image 必须是 Nibble 的容器镜像，写成 REGISTRY/NAME:TAG，且云平台能够拉取。
rented-bad-namespace = namespace 必须是 Hugging Face 上的一个用户名或组织名。
rented-limit-too-short = 没有留出训练时间。请让 time_limit_minutes 长于 grace_seconds（默认 900）。

## 在租用机器上运行的任务

rented-not-offered = 本服务器已不再开放该任务在 { $backend } 上的机型。请让管理员在 rented.yaml 中恢复它，或把任务复制到其他后端。
rented-no-ngc-key = 使用 NVIDIA Cloud Functions 需要在 NGC_CLI_API_KEY 中提供以 nvapi- 开头的个人密钥，并在 NGC_CLI_ORG 中提供组织名。请让管理员在启动 Nibble 前设置，然后继续任务。
rented-name-not-utf8 = { $path } 的文件名不是 UTF-8，无法传到租用的机器上。请重命名，或把数据打成 zip。
rented-repo-public = Nibble 要求创建私有仓库，但 { $id } 被建成了公开仓库，因此没有上传任何文件。请让管理员检查该账号的设置，然后继续任务。
rented-repo-gone = 机器用来回传进度的仓库 { $id } 已被删除。继续任务即可从本地最近的检查点接着训练。
rented-illegible = 无法读取 Hugging Face 上的 { $name }（{ $detail }）。请停止任务，并让管理员确认镜像中的 Nibble 与服务器版本一致。
rented-other-version = 镜像中的 Nibble 是 { $image }，而服务器是 { $server }。请让管理员在 rented.yaml 中改用同版本的镜像，然后继续任务。
rented-time-limit = 机器已到使用时限，并已释放。继续任务会另租一台，从最近的检查点接着训练。
trainer-rented-cannot-start = 云平台没能启动 Nibble 的容器（{ $detail }）。请让管理员检查 rented.yaml 中的镜像和云平台日志，然后继续任务。
trainer-rented-no-progress = 任务连续丢失四台机器，都没有产生新的检查点。原因见日志，最常见的是内存不足。请换更大的机型或调小{ FIELD("save_step") }，然后继续任务。
rented-waiting = 等待机器
rented-starting = 正在等待机器启动并回传进度（云平台状态：{ $state }）
rented-releasing = 正在释放机器并删除中转仓库
rented-silent = 暂时连不上云平台或 Hugging Face。Nibble 会持续重试，机器的使用时限仍然有效。（{ $detail }）
figure-rented-machine = 租用的机器
figure-rented-name = 云平台上的名称
waits-for-rented-machine = 该机型的租用数量已达管理员设定的上限：{ $jobs }
