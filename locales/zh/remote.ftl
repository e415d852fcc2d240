## 数据目录的副本

rented-by-original = 这个任务是 { $path } 中任务的副本，租用的机器仍归原任务使用。请到原任务查看或停止；继续这个副本则会另租一台机器。

## ray.yaml 和 rented.yaml

cluster-bad-pass-env = pass_env 的第 { $number } 项不是变量名。请只写变量名（如 WANDB_API_KEY），并在服务器的环境中设置它的值。
rented-sync-too-slow = 机器得知停止请求时会来不及保存检查点。请让 sync_seconds（默认 60）短于 grace_seconds。
