## 登录

login-title = 登录
login-help = 没有账号或忘记密码？请联系本服务器的管理员。
login-wrong = 用户名或密码不正确，请检查后重试。
login-throttled = 密码错误次数过多，请在 { $time }后重试。
login-needed = 本服务器已启用账号。请带上请求头“Authorization: Bearer 令牌”，令牌可在账号页面创建，或运行“nibble token create 用户名”。
login-expired = 登录已失效，本次操作未生效。请在新标签页登录，再刷新本页即可重新提交。
token-refused = 该令牌无效、已被撤销，或其账号已停用。请在账号页面重新创建。
not-yours = 这是其他人的内容，只有创建者或管理员可以修改。
admins-only = 只有管理员可以操作，请联系管理员。
http-proxied = 本服务器尚未创建账号，不接受其他机器经代理的访问。请先运行“nibble user add 用户名 --admin”。

## 账号

account-title = 账号
account-logout = 退出登录
user-name = 用户名
user-password = 密码
user-admin = 管理员
user-disabled = 已停用
user-not-found = 账号“{ $name }”不存在。可用“nibble user list”查看，或用“nibble user add”创建。
user-exists = 账号“{ $name }”已存在。请换一个用户名，或重置其密码。
user-bad-name = 用户名最多 { $limit } 个字符，可包含汉字、字母、数字和 . _ - @，且不能以符号开头。
user-last-admin = { $name } 是唯一的管理员，请先把其他人设为管理员。
password-change = 修改密码
password-current = 当前密码
password-new = 新密码
password-again = 确认新密码
password-changed = 密码已修改。其他浏览器已退出登录，API 令牌不受影响。
password-wrong = 当前密码不正确，请重新输入。
password-mismatch = 两次输入的密码不一致，请重新输入。
password-length = 密码长度须为 { $least } 到 { $most } 个字符。
tokens-title = API 令牌
tokens-help = 脚本通过请求头“Authorization: Bearer 令牌”使用，权限与你本人相同。
tokens-none = 还没有令牌。
token-label = 用途
token-create = 创建令牌
token-once = 请立即复制，之后不会再显示。
token-used = 上次使用
token-unused = 从未使用
token-revoke = 撤销
token-revoke-confirm = 确定撤销该令牌吗？使用它的脚本将无法再访问。
token-not-found = 令牌不存在，可能已被撤销，请查看令牌列表。

## 管理页

nav-admin = 管理
admin-accounts = 账号
admin-no-accounts = 目前没有账号，Nibble 只对本机开放且无需登录。第一个账号将成为管理员，创建后所有人都需要登录。
admin-add = 创建账号
admin-reset = 重置密码
admin-password-set = 已重置 { $name } 的密码，其所有登录均已失效。
admin-promote = 设为管理员
admin-demote = 设为成员
admin-enable = 启用
admin-disable = 停用
admin-disable-confirm = 确定停用该账号吗？其登录会话和令牌将永久失效，排队中的任务会被停止，其他任务不受影响。
admin-folders = 任务可读取的目录
admin-folders-help = 启用账号后，任务只能读取上传的文件、已有任务的结果、模型平台，以及这里列出的目录。
admin-webhooks = Webhook 和奖励接口的地址白名单
admin-webhooks-help = 任务的 Webhook 或奖励接口必须是这些地址或其子路径。
admin-allow = 添加
admin-withdraw = 移除
allow-no-folder = 服务器上没有“{ $path }”这个目录，请填写已存在目录的完整路径。
allow-has-query = 请去掉“?”及其后的内容，查询参数由各任务自己填写。
path-not-allowed = { $path }（或其链接目标）不在任务可读取的范围内。请上传数据，或请管理员放行所在目录。可读取的目录：{ $folders }。

## 队列

waits-to-start = 即将开始
waits-for-tuning = 等待 #{ $job } 完成，随后压缩其结果
waits-for-slot = 等待 { $jobs } 释放资源
waits-for-gpu = 指定的 { $device } 正被 { $jobs } 占用
waits-behind = 前面还有 { $count } 个任务
waits-for-turn = 各用户轮流使用，前面还有 { $count } 个任务，其中 { $others } 个属于其他用户
waits-for-disk = 磁盘仅剩 { $free }，删除或清理任务后队列会自动继续
waits-for-restart = 服务器正在关闭，下次启动后继续
job-first-of-mine = 排到我的任务最前
job-later = 后移
job-notes = 标签与备注
job-save-notes = 保存
job-field-fixed = 任务只能修改 tags 和 notes。要改其他参数，请复制为新任务。
job-in-use = 任务 { $jobs } 依赖该任务的结果（用于训练，或作为适配器的基座模型）。请等它们完成，或先删除它们。
param-queue-only = { FIELD($name) }只在提交到服务器队列时有效，请去掉。
list-search = 搜索
list-search-hint = 名称、模型、数据、标签、备注或 #编号
list-owner = 用户
list-everyone = 所有用户
list-any-tag = 取消该筛选
list-show-all = 显示全部任务
list-newest = 最新的任务
gauge-memory = 内存
gauge-disk = 磁盘
gauge-busy = 利用率 { $percent }%

## 预设与复制

presets-title = 预设
preset-save-title = 保存为预设
preset-help = 保存当前表单的参数，团队成员都能使用。与你已有的预设同名时会覆盖。
preset-name = 预设名称
preset-save = 保存
preset-saved = 已保存为预设“{ $name }”。
preset-not-saved = 预设未保存。
preset-deleted = 预设已删除。
preset-delete-confirm = 确定删除该预设吗？
preset-bad-name = 请为预设起一个不超过 { $limit } 个字符的名称。
preset-no-params = 请把参数作为 JSON 对象放在“params”中。
preset-not-found = 预设不存在，可能已被删除，请在新建任务页查看。
copy-title = 复制为 curl / 命令行 / YAML
copy = 复制
copy-done = 已复制

## 存储

nav-storage = 存储
figure-disk = 磁盘占用
storage-help = 清理会删除已完成任务的检查点和导出文件，训练结果、曲线、日志和标记保留的检查点都会保留。
storage-free = 清理 { $size }
storage-confirm = 确定删除你有权限的所有已完成任务的导出文件和检查点吗？训练结果和标记保留的检查点不受影响。
storage-jobs = 任务数
storage-spare = 可清理
storage-no-owner = 未登录用户
storage-uploads = 上传的数据
storage-largest = 占用最多的任务
job-not-cleanable = 只有已完成的任务可以清理，其他任务还需要检查点。如需释放空间，请删除该任务。

## Webhook

webhook-bad-address = 请填写完整的 http:// 或 https:// 地址，不要包含用户名、密码或编码后的斜杠。
webhook-none-allowed = Webhook 和奖励接口的地址白名单还是空的，请管理员在管理页添加。
webhook-not-allowed = 该地址不在白名单内（已放行的地址位于 { $origins }），请联系管理员添加。
webhook-failed = Webhook 调用失败（{ $detail }）。
webhook-pending = 任务结束时会通知 { $origin }。
webhook-delivered = 已通知 { $origin }。
webhook-retrying = { $reason }稍后会再次通知 { $origin }。
webhook-given-up = { $reason }已放弃通知 { $origin }。

## 命令行

cli-password = 密码：
cli-password-again = 再输一次：
cli-user-added = 已创建账号 { $name }。使用 { $path } 的服务器从现在起需要登录。
cli-no-admin = 目前还没有管理员，可运行“nibble user set { $name } admin”把该账号设为管理员。
no-data-folder = { $path } 中没有 Nibble 的数据库，请用 --data-dir 指定服务器的数据目录。
serve-needs-account = 尚未创建账号，监听 { $address } 会让任何人都能读取你的文件。请先创建账号：nibble user add 用户名 --admin --data-dir { $folder }
serve-bad-prefix = “{ $prefix }”不能用作路径前缀。请按 /nibble 的格式填写，只用字母、数字、- 和 _。
backup-exists = { $path } 已存在，请指定一个新目录。
backup-inside = 备份不能放在 { $path } 内。请选择其他目录，最好在另一块磁盘上。
backup-disk-full = { $path } 所在的磁盘已满，备份未完成。请换一块磁盘，或使用 --database-only。
backup-failed = 未能备份到 { $path }（{ $detail }），请检查两个目录的权限。
waits-behind-placed = 前面还有 { $count } 个，其中有管理员调整或重启后优先的任务
allow-not-listed = 白名单里没有这一项，未做改动。去掉取值和 --remove 可查看白名单。
