## Charts and comparisons

job-views = 任务页面
job-overview = 概览
chart-value = 数值
chart-gradient-norm = 梯度范数
chart-tokens-per-second = 吞吐量（token/s）
chart-images-per-second = 吞吐量（张/秒）
chart-memory = 内存峰值（MiB）
chart-smoothing = 平滑
chart-zoom-hint = 在图上横向拖动可放大
chart-unzoom = 显示全部步数
chart-csv = 下载曲线 CSV
compare-title = 对比
compare-ticked = 对比所选
compare-untick = 清除
compare-empty = 在任务列表里勾选几个任务，就能叠加曲线、查看参数差异。
compare-csv = 下载表格 CSV
compare-first-drawn = 曲线只画前 { $count } 个任务。要看其他任务，请在列表里勾选。
compare-bad-number = “{ $value }”不是任务编号。请填写编号，例如 1,2,3。
compare-too-many = 一次最多对比 { $limit } 个任务，请减少一些。

## Sweeps

ladder-start = 对比 bit 数
ladder-help = 以浮点和各个 bit 数分别训练一次，画出效果与体积的关系
ladder-heading = bit 数对比 · 实验组 { $id }
sweep-link = 实验组 { $id }
sweep-title = 网格搜索
sweep-help = 每行一个参数及其取值，每种组合各训练一次。
sweep-start = 开始网格搜索
sweep-stop = 全部停止
sweep-not-found = 没有这个实验组，其中的任务可能已全部删除。
sweep-needs-grid = 需要给出 grid（每个参数一组取值），或者设置 “ladder”: true，二者选一。
sweep-needs-list = 网格里没有给出 { $name } 的取值列表。请写成 learning_rate = 1e-4, 3e-4 的形式；JSON 中用数组。
sweep-too-large = 网格的组合超过 { $limit } 种。请减少取值，或分成几组提交。
sweep-fault-in = 当 { $choices } 时：{ $reason }
field-unknown = 这里没有“{ $name }”字段。可用字段：{ $known }。
tradeoff-title = 效果与模型大小
tradeoff-question = 满足要求的最小模型
tradeoff-apply = 应用
tradeoff-pending = 每完成一个任务，这里就会多一个点。
tradeoff-unscored = 这些任务都没有最终评估结果。请继续未完成的任务，或在训练时提供验证数据。
tradeoff-choice = { $name }：{ $size }，体积为{ $reference }的 1/{ $ratio }。{ $quality } { $score }，对照为 { $best }。
tradeoff-none-smaller = 容差内没有比{ $name }更小的模型。{ $quality } { $score }。
tradeoff-so-far = 还有任务未完成。

## The playground

playground-title = 试用
playground-message = 你的消息
playground-opening = 要续写的文本
playground-keys = Enter 发送，Shift+Enter 换行
playground-own-system = 与训练时相同
playground-temperature = 温度
playground-max-tokens = 最大 token 数
playground-with-base = 与训练前对比
playground-send = 发送
playground-forget = 清空
playground-drop = 把图片拖到这里，或点击选择
playground-idle = 模型在首次提问时加载，闲置一段时间后自动卸载。
playground-waiting = 正在等待模型
playground-cut = 已达到 token 上限，回答被截断
playground-lost = 服务没有响应。请确认服务仍在运行，然后重新发送。
playground-needs-scripts = 试用页面需要 JavaScript，也可以改用 nibble predict。
playground-from-scripts = 在脚本中调用
playground-on-gpu = 运行在 { $device } 上，有任务需要时会让出。
playground-on-cpu = 运行在 CPU 上。
playground-gpu-taken = 加载时没有空闲且显存足够的 GPU，因此运行在 CPU 上，速度会慢一些。
playground-made-way = GPU 已让给训练任务。请重新提问，模型会改用其他设备。
playground-closed = 模型已卸载，请重新提问。
playground-no-memory = 该模型约需 { $needed } 内存，目前只剩 { $free }。请等任务结束后再试。
trainer-playground-died = 模型进程意外退出，可能是内存不足。请重新提问，详情见服务日志。
question-needs-text = 该模型的输入是文本。请提供 text 或 messages。
question-needs-image = 该模型的输入是图片。请提供图片文件的 base64 编码。
question-too-long = 对话已有 { $tokens } 个 token，必须少于 { $limit } 个。请缩短内容，或重新开始对话。
question-bad-stop = stop 须为非空字符串，或最多 { $limit } 个非空字符串组成的列表。
openai-no-model = “{ $name }”不是已完成的语言模型任务。可用的模型见 /v1/models，名称形如 job-7。
openai-unsupported = Nibble 不支持 { $name }，请去掉该字段。
base-changed = { $model } 中的权重在训练之后有过改动，结果可能不同。请换回训练时的权重。

## Exports

exports-title = 导出
exports-made = 已有的导出
exports-download = 下载
exports-waiting = 正在等待其他导出完成
exports-check = 在 { $rows } 条评估数据上 loss 为 { $loss }，训练结果为 { $run_loss }。
exports-gguf-type = 权重类型
exports-merge-into = 合并到
exports-into-dequantized = 量化后的基座（与训练一致）
exports-into-original = 原始基座
exports-not-yours = 只有任务的所有者或管理员可以导出，已有的导出所有人都能下载。
format-of-export-adapter = 适配器
    .help = 只含 LoRA 权重，用 PEFT 加载到基座上。
format-of-export-merged = 完整模型
    .help = 浮点格式的完整模型，适配器已合并，不再需要基座。
format-of-export-bnb = bitsandbytes
    .help = 合并后按本任务的 bit 数重新量化，供 transformers 加载。重新量化会损失部分微调效果，因此会实测 loss。
format-of-export-packed = 低比特模型
    .help = 与训练时完全相同的权重，体积即任务显示的模型大小，由 Nibble 加载。
format-of-export-gguf = GGUF
    .help = 供 llama.cpp 使用，内含分词器和对话模板，并附 Ollama 的 Modelfile。
format-of-export-onnx = ONNX
    .help = 单个文件，内含预处理和类别名，供 ONNX Runtime 使用。
export-unsuited = { $reason }可用的格式：{ $others }。
export-needs-adapter = 该模型没有适配器。
export-needs-width = bitsandbytes 只支持 4 和 8 bit，本次训练不是这两种。
export-needs-language-model = 这不是语言模型。
export-needs-images = 这不是图像分类或图像回归模型。
export-needs-run = 单独的低比特文件只能转成 ONNX。请从训练输出目录导出。
export-option-idle = { $name } 对该格式不起作用。请去掉它，或改用：{ $formats }。
export-exists = { $path } 已存在，未做任何覆盖。请换一个位置。
export-no-original = 该基座只有量化后的权重，没有原始权重。请改用 dequantized。
export-no-evaluation = 本次训练没有评估数据。
export-unchecked = 未能测量导出模型的 loss。{ $reason }
export-tokenizer = llama.cpp 的分词结果会与该模型的分词器不一致（{ $detail }）。请导出为 merged，再用 llama.cpp 自带的脚本转换。
job-being-exported = 该任务正在导出，请等导出完成后再试。
tradeoff-float = 浮点模型
tradeoff-left-out = { $jobs } 的任务类型或评估数据与 #{ $first } 不同，未参与比较。
question-bad-image = 文件已损坏，或不是 PNG、JPEG、WebP、BMP 格式。请换一张图片。
tradeoff-tolerance-rise = 允许 { $metric } 升高（%）
tradeoff-tolerance-fall = 允许{ $metric }下降（百分点）
