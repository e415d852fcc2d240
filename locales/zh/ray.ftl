## Ray

param-ray_profile = Ray 硬件规格
    .help = 由管理员预先定义，决定节点数、GPU 数和进程数。
    .absent = 第一个规格
ray-bad-address = address 应为 Ray Dashboard 的地址（如 http://head:8265），且不能含密码。访问令牌请放在 RAY_AUTH_TOKEN 中。
ray-no-profiles = 其中没有任何硬件规格。请添加一个（如 {"{"}name: one-cpu{"}"}），或删除该文件。
ray-bad-resource = 规格“{ $name }”不能在 resources 中申请“{ $resource }”。Ray 内置的资源请用 cpus、gpus 和 memory_gib 申请；自定义资源的数量应为整数，或 0.0001 到 1 之间的小数。
ray-not-set-up = 本服务器已没有 ray.yaml。请让管理员恢复它，或复制任务后改用其他后端。
ray-refused = Ray 拒绝了请求（{ $detail }）。请让管理员检查 ray.yaml 中的地址和规格，然后继续任务。
ray-not-ray = { $address } 上的服务不是 Ray 的 Jobs API。请让管理员在 ray.yaml 中填写 Ray Dashboard 的地址，然后继续任务。
ray-unauthorized = 本服务器未通过 Ray 的身份验证（HTTP { $status }）。请让管理员把 RAY_AUTH_TOKEN 设为集群的令牌；集群未启用验证时，把 RAY_AUTH_MODE 设为 disabled。然后继续任务。
trainer-ray-cannot-start = 训练进程未能在 Ray 上启动（{ $detail }）。请让管理员检查 ray.yaml 中的 python 和 trainer，并确认所有节点（含头节点）都能访问数据目录，然后继续任务。
trainer-ray-no-progress = 任务在 Ray 上连续四次结束，都没有写出新的检查点。原因见日志和 Ray Dashboard，多半是节点内存不足，或节点在保存检查点之前就掉线。排除问题或调小{ FIELD("save_step") }后再继续任务。
ray-waiting = Ray 排队中
ray-pending = Ray 已接收任务，正在启动 driver
ray-waits-for-nodes = 正在等待 Ray 分配节点。可用“ray status”查看空闲资源
ray-silent = Ray 没有响应，或暂时不接收任务。Nibble 会持续重试，任务不会丢失。（{ $detail }）
figure-ray-job = Ray 作业号
waits-for-ray-profile = 该硬件规格提交到 Ray 的任务数已达上限：{ $jobs }
