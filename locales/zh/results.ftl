## Charts and comparisons

job-views = 任务页面
job-overview = 概览
chart-value = 数值
chart-gradient-norm = 梯度范数
chart-tokens-per-second = 吞吐量（token/秒）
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

ladder-start = 对比位宽
ladder-help = 按不量化和各个位宽分别训练一次，画出效果与模型大小的关系
ladder-heading = 位宽对比 · 实验组 { $id }
sweep-link = 实验组 { $id }
sweep-title = 网格搜索
sweep-help = 每行一个参数及其取值，每种组合各训练一次。如果要改变训练数据或训练样本数，请设置{ FIELD("valid_path") }，以便所有任务在同一批样本上评估。
sweep-start = 开始网格搜索
sweep-stop = 全部停止
sweep-not-found = 没有这个实验组，其中的任务可能已全部删除。
sweep-needs-grid = 请提供 grid（每个参数一组取值），或设置“ladder”: true，二者选一。
sweep-needs-list = 网格里没有给出 { $name } 的取值列表。请写成 learning_rate = 1e-4, 3e-4 的形式；JSON 中用数组。
sweep-too-large = 网格的组合超过 { $limit } 种。请减少取值，或分成几组提交。
sweep-fault-in = 当 { $choices } 时：{ $reason }
field-unknown = 这里没有“{ $name }”字段。可用字段：{ $known }。
tradeoff-title = 效果与模型大小
tradeoff-question = 容差范围内最小的模型
tradeoff-apply = 应用
tradeoff-pending = 每完成一个任务，这里就会多一个点。
tradeoff-unscored = 这些任务都没有最终评估结果。请继续未完成的任务，或在训练时提供验证数据。
tradeoff-choice = { $name }：{ $size }，体积为{ $reference }的 1/{ $ratio }。{ $quality } { $score }，对照为 { $best }。
tradeoff-none-smaller = 在已有结果的模型中，没有比 { $name } 更小且在容差之内的。{ $quality } { $score }。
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
playground-cut = 已达到 token 上限，回复被截断
playground-lost = 服务器没有响应。请确认服务器仍在运行，然后重新发送。
playground-needs-scripts = 试用页面需要 JavaScript，也可以改用 nibble predict。
playground-from-scripts = 在脚本中调用
playground-on-gpu = 运行在 { $device } 上，有任务需要时会让出。
playground-on-cpu = 运行在 CPU 上。
playground-gpu-taken = 加载时没有空闲且显存足够的 GPU，因此运行在 CPU 上，速度会慢一些。
playground-made-way = GPU 已让给训练任务。请重新提问，模型会改用其他设备。
playground-closed = 模型已卸载，请重新提问。
playground-no-memory = 该模型约需 { $needed } 内存，目前只剩 { $free }。请等任务结束后再试。
trainer-playground-died = 模型进程意外退出，可能是内存不足。请重新提问，详情见服务器日志。
question-needs-text = 该模型的输入是文本。请提供 text 或 messages。
question-needs-image = 该模型的输入是图片。请提供图片文件的 base64 编码。
question-too-long = 对话已有 { $tokens } 个 token，必须少于 { $limit } 个。请缩短内容，或重新开始对话。
question-bad-stop = stop 须为非空字符串，或最多 { $limit } 个非空字符串组成的列表。
openai-no-model = “{ $name }”不是任何任务的模型。可用的模型见 /v1/models，名称形如 job-7；job-7@200 表示该任务第 200 步的检查点。
base-changed = { $model } 中的权重在训练之后有过改动，结果可能不同。请换回训练时的权重。

## Exports

exports-title = 导出
exports-made = 已有的导出
exports-download = 下载
exports-waiting = 正在等待其他导出或评估完成
exports-check = 在 { $rows } 条评估样本上 loss 为 { $loss }，导出前为 { $run_loss }。
exports-check-with-base = 在 { $rows } 条评估样本上 loss 为 { $loss }，导出前为 { $run_loss }，未量化的基座模型为 { $base_loss }。
exports-as-trained = { $name }（与训练时一致）
exports-bits = 位宽
exports-into-best = 自动选择效果更好的
exports-merged-into-original = 适配器已合并到原始基座模型。
exports-merged-into-dequantized = 适配器已合并到量化后的基座模型。
exports-gguf-type = GGUF 类型
exports-merge-into = 合并到
exports-into-dequantized = 量化后的基座模型（与训练一致）
exports-into-original = 原始基座模型
format-of-export-adapter = 适配器
    .help = 只含 LoRA 权重，用 PEFT 加载到基座模型上。
format-of-export-merged = 合并模型
    .help = 未量化的完整模型，适配器已合并，不再需要基座模型。
format-of-export-bnb = bitsandbytes
    .help = 合并后按本任务的位宽重新量化，供 transformers 加载。重新量化会损失部分微调效果，因此会实测 loss。
format-of-export-packed = 打包模型（packed）
    .help = 与训练时完全相同的权重，体积即任务显示的模型大小，由 Nibble 加载。
format-of-export-gguf = GGUF
    .help = 供 llama.cpp 使用，内含分词器和对话模板，并附 Ollama 的 Modelfile。
format-of-export-compressed-tensors = compressed-tensors
    .help = 供 vLLM 和 transformers 使用的低比特模型。vLLM 0.22 及更早版本只支持 4 和 8 bit。
format-of-export-onnx = ONNX
    .help = 单个文件，内含预处理和类别名，供 ONNX Runtime 使用。
export-unsuited = { $reason }可用的格式：{ $others }。
export-needs-adapter = 该模型没有适配器。
export-needs-width = bitsandbytes 只支持 4 和 8 bit，本次训练不是这两种。
export-needs-language-model = 这不是语言模型。
export-needs-images = 这不是图像分类或图像回归模型。
export-needs-run = 单独的打包模型文件只能转成 ONNX。请从训练的输出目录导出。
export-option-idle = { $name } 对该格式不起作用。请去掉它，或改用：{ $formats }。
export-exists = { $path } 已存在，未做任何覆盖。请换一个位置。
export-no-original = 该基座模型只有量化后的权重，没有原始权重。请改为合并到量化后的基座模型（dequantized）。
export-no-evaluation = 本次训练没有评估数据。
export-unchecked = 未能测量导出模型的 loss。{ $reason }
export-uncalibrated = 权重未经校准直接取整，精度损失会更大。{ $reason }
export-base-unscored = 无法比较两种合并方式，因此合并到{ $base ->
        [original] 原始
       *[dequantized] 量化后的
    }基座模型。{ $reason }
export-not-finite = 该导出模型的 loss 为 NaN/Inf，很可能无法使用。请用更高的位宽导出。
export-worse-than-base = 该导出模型不如未量化的基座模型：loss 为 { $loss }，而基座模型为 { $base_loss }。请改用更高的位宽或更多的训练数据。低于 8 bit 时，把{ FIELD("quant_method") }设为{ CHOICE("quant_method", "qat") }来训练，精度损失最小。
export-not-trained-for-gguf = 只有{ FIELD("quant_format") }为{ CHOICE("quant_format", "gguf") }的 qat 或 slb 任务才能使用 trained 类型。请指定具体类型，如 q4_k_m。
export-tokenizer = llama.cpp 的分词结果会与该模型的分词器不一致（{ $detail }）。请导出合并模型（merged），再用 llama.cpp 自带的脚本转换。
job-being-exported = 该任务正在导出、评估或推送，请等完成后再试。
tradeoff-float = 未量化模型
tradeoff-left-out = 以下任务评估时的任务类型、样本、列或 token 与 #{ $first } 不同，未参与比较：{ $jobs }。如需比较，请使用相同的{ FIELD("valid_path") }和列；语言模型还需使用相同的分词器和{ FIELD("max_length") }。
question-bad-image = 文件已损坏，或不是 PNG、JPEG、WebP、BMP 格式。请换一张图片。
tradeoff-tolerance-rise = 允许 { $metric } 升高（%）
tradeoff-tolerance-fall = 允许{ $metric }下降（百分点）
