## 会改动模型平台或算力平台上内容的请求

service-unreachable = 连不上 { $endpoint }（{ $detail }）。请检查网络和代理设置后重试。
service-forbids = { $endpoint } 拒绝访问（{ $detail }）。请使用对该账号或组织有写权限的访问令牌。
service-refuses = { $endpoint } 拒绝了请求（{ $detail }）。请按其提示修改后重试。
service-offline = HF_HUB_OFFLINE 或 TRANSFORMERS_OFFLINE 禁止访问模型平台。请取消该环境变量后再启动 Nibble。

## 推送

phase-hash = 正在计算校验和
phase-upload = 正在上传
push-no-hf-token = 写入 Hugging Face 需要有写权限的访问令牌。请在启动 Nibble 前设置 HF_TOKEN，或运行 hf auth login。
push-no-modelscope-token = 写入 ModelScope 需要访问令牌。请在启动 Nibble 前设置 MODELSCOPE_API_TOKEN，或运行 modelscope login。
push-bad-repo = “{ $id }”不是有效的仓库 ID。请写成 OWNER/NAME 或 NAME，只用字母和数字，中间可以有单个 -、_ 或 .，每段最多 96 个字符。
push-no-model = { $path } 既不是训练的输出目录，也不是带 Nibble 模型卡的导出结果。请填输出目录，或 nibble export 写出的路径。
push-unfinished = { $path } 中的训练还没有结果。请等它完成，或先用 nibble export --checkpoint 导出一个检查点再推送。
push-repo-is-public = { $id } 是公开仓库，而本次推送要求私有，因此没有上传任何文件。请换一个仓库，或明确选择公开推送：命令行加 --public，或在任务中把{ FIELD("hub_private_repo") }设为{ CHOICE("hub_private_repo", "false") }。
push-ignored-file = { $id } 的 .gitignore 排除了 { $file }。请删除该规则，或换一个仓库。
push-needs-xet = { $id } 只接受通过 Xet 上传的大文件，而 Nibble 不支持 Xet。请换一个仓库，或用 hf upload 上传该目录。
push-stays-private = { $id } 已经存在，仍保持私有。如需公开，请到仓库的设置页修改。
push-local-base = 这个适配器的基座模型是本机目录 { $path }，别人无法只靠仓库加载它。如需分享，请推送合并后的导出模型。
push-other-weights = { $id } 里还有其他权重，加载时可能会被优先选用：{ $files }。请在仓库中删除它们，或推送到新仓库。
push-skipped = 训练结果不会被推送。{ $reason }
push-done = 已推送到 { $url }
push-after-training-failed = 训练已完成，但推送没有完成。{ $reason }再次运行同一命令或 nibble push 即可续传。
push-needs-own-token = 只有管理员可以用服务器的访问令牌推送。请在任务的“推送”页填写你自己的访问令牌，或在 API 中通过 token 字段传入。
push-token-forgotten = 服务器重启过，而用户的访问令牌不会被保存。请重新发起推送，已上传的部分不会重传。
push-bad-token = 访问令牌只含 ASCII 字符，且不含空格。请从模型平台的设置页重新复制。
push-no-such-export = 该任务没有已完成的导出“{ $name }”。请先在“导出”页生成。
push-not-found = 该任务没有这条推送记录。
push-cancelled = 这次推送已取消。重新发起即可续传。

pushes-title = 推送
pushes-what = 模型
pushes-hub = 推送到
pushes-token = 访问令牌
pushes-server-token = 使用服务器的令牌
pushes-help = 把模型和模型卡作为一次提交上传。这里填写的访问令牌只用于本次推送，不会保存。
pushes-public = 公开：任何人都能下载
pushes-is-private = 私有
pushes-is-public = 公开
pushes-not-yours = 只有任务的所有者或管理员可以推送。
pushes-nothing = 还没有可推送的内容。请等任务完成，或先导出一个检查点。
pushes-cancel = 取消
pushes-forget = 从列表中移除

api-pushJob = 把任务的结果或导出推送到模型平台
api-listPushes = 列出任务的推送记录
api-getPush = 获取一条推送记录
api-deletePush = 取消推送或删除其记录，不改动仓库

param-push_to_hub = 完成后推送到模型平台
    .help = 任务成功后，把结果和模型卡上传到任务所选的模型平台。
param-hub_model_id = 仓库
    .help = 填 OWNER/NAME；只填 NAME 则放在访问令牌所属的账号下。仓库不存在时会自动创建。
    .absent = 按任务命名
param-hub_private_repo = 私有仓库
    .help = 新建的仓库为私有，且不会推送到已有的公开仓库。
