## 框架

language-name = 中文
nav-new = 新建任务
nav-jobs = 任务列表
nav-datasets = 数据集
offline = 暂时连不上服务器，恢复后页面会自动更新。
error-back = 返回任务列表

## 表单

form-lead = 选好模型和数据即可开始，其余参数都有默认值。
form-lead-sample = 已填好入门示例：用 CPU 花一分钟左右，教会一个小模型说自己叫 Nibble。
form-lead-shapes = 已填好入门示例：用低比特权重区分四种图形，无需下载，约一分钟。
form-busy = 正在检查模型和数据，需要几秒钟…
form-essentials = 模型与数据
form-check = 仅检查
form-start = 开始训练
form-upload = 上传文件…
form-uploading = 正在上传
form-sample = 内置示例
form-preview = 预览并选择列
form-format-question = 模型将在哪里运行？
form-format-help = 选定推理框架后，任务会直接按它的格式做量化感知训练（QAT），部署的文件与训练出的模型完全一致。不选则只训练 LoRA 适配器，用时更短。
form-changed = 已自定义
schedule-by-epoch = 温度随训练轮数的变化（对数坐标）
schedule-by-step = 温度随步数的变化（对数坐标）
schedule-hard = 权重已固定

## 预估

estimate-title = 预估
estimate-ask = 点击“仅检查”，可在提交前查看步数、内存和用时。
estimate-busy = 正在估算步数、内存和用时…
estimate-rows = 训练 / 验证样本
estimate-file-size = 导出模型的大小
estimate-memory-of = 约 { $peak } / { $device }
estimate-time = 训练用时
estimate-time-like = 约 { $time }（参照任务 #{ $job }）
estimate-no-time = 本机跑过同类任务后即可估算
estimate-apply = 应用这些修改
estimate-anyway = 仍然开始
estimate-fault = { $field }：{ $reason }

## 数据集

datasets-drop = 把文件拖到这里，或点击选择
datasets-formats = 支持 CSV、TSV、JSON、JSONL、Parquet、xlsx、文本、CoNLL 和 zip，最大 { $limit }。
datasets-upload = 上传
datasets-elsewhere = 服务器或模型平台上的数据
datasets-elsewhere-help = 填文件、含 train、valid、test 划分的目录，或数据集 ID（如 openai/gsm8k/main）。
datasets-preview = 预览
datasets-empty = 还没有上传过文件
datasets-empty-next = 在上方添加文件，即可预览模型实际读到的内容；也可以先看内置示例。
datasets-file = 文件
datasets-size = 大小
datasets-uploaded = 上传时间
datasets-needed-by = 以下任务需要它：
datasets-delete-confirm = 从服务器删除这个文件？

## 预览

preview-busy = 正在读取数据，每 GB 约需十秒…
preview-update = 刷新预览
preview-use = 用它新建任务
preview-back = 返回任务表单
preview-no-tokens = 以下样本未经分词。{ $reason }
preview-detected = 自动识别：{ $column }
preview-unused = 未使用
preview-automatic = 自动识别
preview-rows = 样本数
preview-valid-rows = 验证样本
preview-skipped = 跳过的样本
preview-shared = 与验证集重复
preview-classes = 类别数
preview-balance = 类别分布
preview-line = 第 { $line } 行
preview-examples = 模型看到的样本
preview-trained = 计入 loss
preview-context = 仅作输入
preview-cut = 被{ FIELD("max_length") }截断
lengths-title = 每条样本的 token 数
lengths-summary = 中位数 { $median }，最长 { $longest }；{ $trained }% 的 token 计入 loss。
lengths-none-cut = 没有样本被{ FIELD("max_length") }（{ $limit }）截断。
lengths-cut = { $share }% 的样本超过{ FIELD("max_length") }（{ $limit }）。
lengths-sampled = 以上基于随机抽取的 { $rows } 条。

## 列表

list-all = 全部
list-job = 任务
list-status = 状态
list-progress = 进度
list-quantization = 量化
list-created = 创建时间
list-older = 更早的任务
list-empty = 还没有任务
list-empty-filter = 没有符合条件的任务
list-empty-next = 新建任务页已填好示例，点一下就能开始训练。
status-queued = 排队中
status-running = 运行中
status-stopping = 停止中
status-stopped = 已停止
status-succeeded = 已完成
status-failed = 失败

## 任务详情

job-clone = 复制为新任务
job-compress = 压缩
job-compress-help = 新建任务，用 QAT 把该结果量化为 llama.cpp 或 vLLM 的格式
job-first = 移到队首
job-stop = 停止
job-resume = 继续训练
job-delete = 删除
job-delete-confirm = 确定删除该任务吗？检查点和训练结果会一并删除。
job-download = 下载训练结果
job-unquantized = 未量化
job-waiting = 排在第 { $place } 位：{ $reason }
job-stopping = 正在保存检查点，随后停止
job-took = 训练完成，用时 { $time }
job-has-checkpoint = 可从第 { $step } 步继续
job-has-no-checkpoint = 还没有检查点，继续训练会从第一步开始
job-saved-in = · 保存在
job-loss = loss 曲线
job-log = 日志
job-whole-log = 完整日志
job-no-log = 任务开始后这里会显示日志。
job-settings = 训练参数
chart-step = 步数
chart-train = 训练
chart-valid = 验证
chart-empty = 训练开始后这里会显示曲线。
sample-title = 训练前后对比
sample-prompt = 提示词
sample-before = 训练前
sample-after = 训练后
sample-pending = 训练结束后生成。
sample-others = 其他采样结果
sample-reference = 参考答案
sample-nothing = （没有输出）
matrix-title = 混淆矩阵
matrix-help = 每一行对应一个真实类别，每一列对应一个预测类别。
matrix-partial = 仅显示最易混淆的类别，完整结果见 predictions.json。
gallery-title = 预测样例
gallery-truth = 真实值：
figure-images = { $rate } 张/秒
figure-temperature = 温度
figure-against-float = 压缩比
figure-smaller = 原 { $float }，压缩 { $ratio } 倍
figure-steps = 步数
figure-loss = 训练 loss
figure-valid-loss = 验证 loss
figure-valid-accuracy = 下一 token 准确率
figure-speed = 速度
figure-device = 设备
figure-precision = 计算精度
figure-memory = 内存峰值
figure-size = 模型大小
figure-skipped = 跳过的步数
phase-start = 正在启动训练进程
phase-data = 正在读取数据
phase-download = 正在下载
phase-load = 正在加载模型
phase-evaluate = 正在验证
phase-sample = 正在生成回复
phase-train = 正在训练
phase-generate = 正在生成训练数据
phase-teach = 正在记录教师模型的预测
phase-calibrate = 正在校准低比特权重
phase-save = 正在保存结果

## 时间

time-left = 预计还需 { $time }
time-seconds = { $seconds } 秒
time-minutes = { $minutes } 分 { $seconds } 秒
time-hours = { $hours } 小时 { $minutes } 分
ago-now = 刚刚
ago-minutes = { $count } 分钟前
ago-hours = { $count } 小时前
ago-days = { $count } 天前
