## Run folders

run-folder-vanished = 任务运行期间，输出目录 { $path } 被删除或移走了。如果是被移走，请放回原处再继续训练；否则继续训练会从第一步重新开始。
run-job-truncated = { $path } 中的 job.json 为空或不完整。请从备份恢复；目录里若有检查点，也可以用 nibble train 从检查点恢复。
run-job-recovered = { $path } 中的 job.json 为空或不完整，已改从检查点读取本次训练的参数。
run-summary-truncated = { $path } 中的 summary.json 为空或不完整，将从最后一个检查点重新完成训练的收尾。
run-summary-lost = { $path } 中的 summary.json 为空或不完整，也没有可用来重写它的检查点。model/ 中的结果未被改动。请从备份恢复该文件，或换一个 --output-dir 重新训练。
result-not-finite = 训练发散：第 { $step } 步之后，权重或 loss 为 NaN/Inf。请调小{ FIELD("learning_rate") }、把{ FIELD("max_grad_norm") }设为正数，或把 float16 换成 bfloat16、float32 后重新训练。

## The Hub

hub-forbidden = { $endpoint } 拒绝访问 { $id }（{ $detail }）。如果它需要授权，请先到 { $endpoint }/{ $id } 同意许可协议，再把 HF_TOKEN 设为该账号下有权读取受限仓库的访问令牌并重启 Nibble。
hub-bad-token = { $endpoint } 不接受这个访问令牌，它可能已过期或被撤销。请把 HF_TOKEN 设为有效的访问令牌并重启 Nibble；只用公开仓库时也可以去掉令牌。
hub-retrying = 请求模型平台失败（{ $detail }），{ $seconds } 秒后重试。
hub-files-unconfirmed = { $id } 从缓存读取，并视为没有这些文件：{ $files }。如果其中某个实际存在，结果可能不同。{ $reason }

modelscope-unreachable = 连不上 { $endpoint }（{ $detail }）。请检查网络，或在启动 Nibble 前把 MODELSCOPE_ENDPOINT 设为其他地址，也可以直接填本地路径。
modelscope-corrupt = { $url } 下载后校验不通过，已丢弃。请重试。
modelscope-forbidden = { $endpoint } 拒绝访问 { $id }（{ $detail }）。如果它需要申请，请先到它的页面申请，再把 MODELSCOPE_API_TOKEN 设为该账号的有效访问令牌并重启 Nibble。
modelscope-no-model = 本地没有 { $id } 这个目录，{ $endpoint } 上也找不到该模型或无权访问。请检查拼写，它的 ID 可能与 Hugging Face 上的不同；私有模型需在启动 Nibble 前设置 MODELSCOPE_API_TOKEN。
modelscope-no-dataset = 本地没有 { $id } 这个路径，{ $endpoint } 上也找不到该数据集或无权访问。请检查拼写，它的 ID 可能与 Hugging Face 上的不同；私有数据集需在启动 Nibble 前设置 MODELSCOPE_API_TOKEN。
modelscope-no-revision = 魔搭上找不到 { $id } 的“{ $revision }”版本。请检查 ID，并填分支或 tag；留空则使用 master。

fetch-not-an-id = “{ $id }”不是模型平台上的 ID。请按 owner/name 的格式填写；本地路径无需下载。
fetch-neither = { $id } 既不是可下载的模型，也不是可下载的数据集。{ $model }{ $dataset }
fetch-dataset-revision = 任务只读取数据集的默认分支，因此不下载其他版本。请去掉 --revision。
fetch-from-cache = 缓存里已有这些文件，但无法确认它们是不是最新的。{ $reason }
fetch-file = 正在获取 { $file }

suggestions-on-gpu = ✓ 表示 { $memory } 显存装得下，✗ 表示装不下。数字是按当前设置、假定每条样本都有 { $length } 个 token 估算的峰值；样本越短，所需越少。显存紧张时默认会开启梯度检查点，峰值也随之降低。
suggestions-on-cpu = ✓ 表示 { $memory } 内存装得下，✗ 表示装不下。数字是按当前设置、假定每条样本都有 { $length } 个 token 估算的 CPU 训练峰值；样本越短，所需越少。内存紧张时默认会开启梯度检查点，峰值也随之降低。
suggestion-fits = 按估算的峰值，至少还有 10% 的内存余量。
suggestion-too-large = 估算的峰值超过了内存的 90%。选中这个模型，可以查看换用其他设置能否装下。
suggestion-unsuited = 需改设置
