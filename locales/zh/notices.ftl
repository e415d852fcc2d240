## 页面对操作和结果的提示

tradeoff-only-one = 只有 { $name } 有可比较的结果，因此无法给出建议。{ $quality } { $score }。
tradeoff-without-result = 以下任务没有最终评估结果，建议未将其考虑在内：{ $jobs }。未完成的任务可以继续训练。
tradeoff-deleted = 这组任务中已有 { $count } 个被删除，建议只基于剩下的任务。
tradeoff-no-float = 这里没有未量化任务的结果，因此容差以效果最好的量化任务 #{ $job } 为基准。
storage-job-confirm = 确定删除该任务的全部导出文件和未标记保留的检查点吗？训练结果会保留，之后可以重新导出。
storage-freed = 已清理 { $size }。
storage-freed-nothing = 本次清理没有释放空间。
storage-left = 已跳过 #{ $job }：{ $reason }
job-delete-used-confirm = 以下任务用到了该任务的结果：{ $jobs }。删除后，它们将无法重新训练，也无法与起始模型对比。确定删除该任务及其检查点和训练结果吗？
datasets-delete-used-confirm = 以下任务用到了这个文件：{ $jobs }。它们的训练结果会保留，但无法再用它训练或评估。确定从服务器上删除吗？
job-input-gone = 该任务的{ FIELD($name) }（{ $path }）已不存在。复制该任务时需要另行指定。
job-owner-disabled = 该任务的所有者账号已被停用，任务在排队时被停止。管理员可以让它继续。
notes-changed-meanwhile = 你打开本页之后，有人把{ FIELD($name) }改成了“{ $theirs }”，因此本次没有保存。你的内容仍在下方，再次保存会覆盖对方的内容。
start-model-gone = 该任务的起始模型 { $path } 已不存在，无法加载训练前的模型。请只使用训练后的模型。
table-category-unknown = 模型不认识“{ $column }”列的取值“{ $value }”，会按缺失值处理。请对照训练数据检查拼写。
