## 多进程

processes-need-gloo = 构建时缺少 Gloo 头文件，因此无法在 CPU 上多进程训练。请安装头文件（Debian、Ubuntu 上是 libgloo-dev）或设置 GLOO_INCLUDE 后重新构建，或者把{ FIELD("num_processes") }设为 1。
processes-need-nccl = 构建时缺少 NCCL 或 CUDA 头文件，因此一个任务无法使用多张 GPU。请清除环境变量 LIBTORCH 后重新运行 scripts/build，或者把{ FIELD("num_processes") }设为 1。
processes-too-few-gpus = { $count } 个进程各需一张 GPU，而从所选设备起只有 { $gpus } 张。请调小{ FIELD("num_processes") }。
processes-too-few-slots = { $count } 个进程各需一个 CPU 槽位，而本服务器只有 { $slots } 个。请调小{ FIELD("num_processes") }，或用 --slots { $count } 启动服务器。
processes-not-for-trees = gbdt 只能单进程训练。请只用一个进程，或改用 mlp。
processes-cannot-split = 每批 { $batch } 条样本无法均分给 { $count } 个进程。请把{ FIELD("train_batch_size") }改为进程数的倍数（如 { $nearest }），或关闭{ FIELD("split_batches") }。
processes-differ = 各进程读到的数据、权重或设备类型不一致。请确保每个路径在所有机器上指向相同的内容，并把{ FIELD("device") }设为 cpu 或 cuda。
trainer-rank-lost = 任务的另一个进程已退出或没有响应。任务可以从最近的检查点继续。
idle-with-one-process = 本任务只有一个进程。
launch-bad-variable = { $name } 未设置或有误。WORLD_SIZE 大于 1 时，需要设置 RANK（从 0 起）、MASTER_ADDR 和 MASTER_PORT；单进程训练请不要设置 WORLD_SIZE。
launch-port-busy = 无法监听端口 { $port }（{ $detail }）。请换一个 MASTER_PORT。
waits-for-slots = 需要同时占用 { $count } 个槽位，正在等待 { $jobs }

## Remote backends

backend-unknown = 没有这个后端。请从已配置的后端中选择：{ $choices }。
backend-only-local = 这里只配置了 local 后端。其他后端需要通过服务器提交，且其数据目录中有 slurm.yaml、ray.yaml 或 rented.yaml。
cluster-file-faulty = 无法使用 { $path }：{ $reason }
cluster-unparsed = 请参照 { $manual } 修改。{ $detail }
cluster-bad-name = “{ $name }”不能用作规格名称。名称不能重复，长度为 1 到 64 个字符，首尾不能有空格。
cluster-needs-gpu-memory = 规格“{ $name }”含有 GPU。请加上 gpu_memory_gib，表单据此判断显存是否够用。
cluster-bad-gpu-type = “{ $name }”的 gpu_type 无法使用。请只填一个型号名（如 a100），数量写在 gpus 里。
cluster-too-large = 规格“{ $name }”的进程数超过了 1,024。请调小 nodes 或 gpus。
cluster-limit-too-short = 规格“{ $name }”没有留出训练时间。time_limit_minutes 要比 grace_seconds 长一分钟以上。
profile-chooses-device = 远程后端的 GPU 由硬件规格决定。请把{ FIELD("device") }设为 auto，并选择带 GPU 的规格。
profile-changed = 硬件规格“{ $name }”已被删除，或其进程数与本任务不符。请让管理员恢复它，或复制任务后重新提交。
profile-size =
    { $nodes } 个节点{ $gpus ->
        [0] ，无 GPU
       *[other] {" "}× { $gpus } 张 GPU
    }

## Slurm

slurm-refused = Slurm 拒绝了这个任务（{ $detail }）。请让管理员检查 Slurm 命令和 slurm.yaml 中的规格，然后继续任务。
trainer-slurm-cannot-start = 训练进程未能在集群上启动（{ $detail }）。请让管理员确认各节点都能访问训练程序、libtorch 和数据目录，然后继续任务。
trainer-slurm-no-progress = 任务在集群上连续四次结束，都没有写出新的检查点。原因见日志，多半是硬件规格的内存或时限不够。调整后再继续任务。
slurm-waiting = Slurm 排队中
slurm-silent = Slurm 没有响应，或暂时不接收任务。Nibble 会持续重试，任务不会丢失。（{ $detail }）
figure-slurm-job = Slurm 作业号
waits-for-profile = 该硬件规格提交到 Slurm 的任务数已达上限：{ $jobs }
slurm-pending =
    { $kind ->
        [Resources] 正在等待节点空闲
        [Priority] 前面还有优先级更高的作业
        [BeginTime] Slurm 稍后会重新启动它
        [Limit] 已达账户配额，正在等待
        [JobHeldUser] 作业已被挂起，等待释放
        [JobHeldAdmin] 作业已被集群管理员挂起，等待释放
        [ReqNodeNotAvail] 所需节点不可用或已被预留
        [Nodes] 所需节点不可用或已被预留
       *[other] 正在等待 Slurm 调度
    }（Slurm：{ $reason }）
