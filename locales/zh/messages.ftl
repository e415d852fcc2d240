# 报错与警告：先说原因，再说怎么办。

## 参数

param-unknown = 没有名为“{ $name }”的参数，最接近的是 { $nearest }。
param-unknown-far = 没有名为“{ $name }”的参数，也没有相近的。请删除它；全部参数见“nibble train --help”。
param-required = 必须填写{ FIELD($name) }。
param-given-twice = { $name } 用不同的别名传了两次，且取值不一致，请只保留一个。
param-no-effect = { FIELD($name) }在本任务中不生效。生效条件：{ $condition }。
param-idle = { FIELD($name) }在本任务中不生效：{ $reason }
idle-without-folder = { FIELD("data_path") }是单个文件，没有划分。
idle-with-valid-path = 已填写{ FIELD("valid_path") }，以它为准。
idle-without-hub = 只有来自模型平台的模型才有版本。
idle-ema = 总共只有 { $steps } 步，EMA 还没开始训练就结束了。请调小{ FIELD("ema_update_after_step") }。
idle-without-tuning = { FIELD("tune_first") }已关闭，QAT 阶段使用的是{ FIELD("qat_epochs") }和{ FIELD("qat_learning_rate") }。
value-not-single = 这里只能填一个值，不能是列表或对象。
value-not-a-choice = 不支持“{ $value }”，可选值：{ $choices }。
value-not-number = “{ $value }”不是数字，请按 16、0.05 或 2e-4 的格式填写。
value-not-whole = { $value } 不是整数，请去掉小数部分。
value-not-bool = “{ $value }”不是布尔值，请填 true 或 false。
value-out-of-range = { $value } 超出范围，取值应{ $range }。
value-too-long = 内容过长，请控制在 { $limit } 个字符以内。
value-has-control = 内容里有换行或其他控制字符，请写成一行。
quant-pair = { $method } 不支持 { $bits } bit 量化。{ FIELD("quant_method") }与{ FIELD("quant_bits") }的可用组合：{ $valid }。不量化时两项都不要设置。
quant-needs-task = { $method } 只能量化语言模型。请选择 { $tasks } 中的任务，或改用其他量化方法。
quant-stored-for-gguf = 该结果以 llama.cpp 的量化格式保存，只有 qat 和 slb 能以它为起点。请使用其中之一，或先导出合并模型（merged）再训练。
quant-stored-in-one-bit = 该模型以 1 bit 的 compressed-tensors 保存，只有 qat 和 slb 能以它为起点。请使用其中之一，或先导出合并模型（merged）再训练。
gguf-type-width = 该 GGUF 类型对应 { $bits } bit。请把{ FIELD("quant_bits") }设为 { $bits }，或选择其他类型。
gguf-tokenizer-unsupported = llama.cpp 的分词结果会与该模型的分词器不一致，因此无法导出为 GGUF。请把{ FIELD("quant_format") }设为{ CHOICE("quant_format", "compressed-tensors") }。
gguf-type-fallback = 有 { $count } 个矩阵的输入维度（如 { $width }）不是该类型块大小的整数倍，会改用最接近的可用类型，因此文件约为 { $size }。
group-size-misfit = 该模型有输入维度为 { $width } 的层，不能被分组大小 { $size } 整除。请把{ FIELD("quant_group_size") }设为 { $largest }。
nothing-to-calibrate = 没有可量化的层：每一层要么列在{ FIELD("quant_skip_modules") }中，要么输入维度不能被 32 整除。请少跳过一些层，或选择其他量化方法。
group-size-none-fits = 该模型有输入维度为 { $width } 的层，不能被 128、64 或 32 整除。请改用 GGUF，或把这些层加入{ FIELD("quant_skip_modules") }。
compressed-tensors-needs-linear = compressed-tensors 无法保存该模型的 Conv1D 层。请改用 GGUF。
calibration-not-finite = 校准时出现了 NaN/Inf。请调小学习率，或把{ FIELD("mixed_precision") }设为{ CHOICE("mixed_precision", "no") }。
resume-calibration-changed = 校准后的权重与检查点训练时所用的不一致：模型已改变，或 checkpoints/calibration 已丢失。请恢复二者，或重新开始一次训练。
quant-use-bnb = Nibble 没有“{ $value }”这种量化方法，最接近的是 bnb。
quant-use-stored = Nibble 不能把模型量化为“{ $value }”，但可以训练已是该格式的模型。请选择这样的模型，并把{ FIELD("quant_method") }设为{ CHOICE("quant_method", "stored") }。
quant-not-stored = 该模型不是已量化的模型。请选择其他{ FIELD("quant_method") }，或把{ FIELD("quant_bits") }设为{ CHOICE("quant_bits", "0") }。
quant-stored-otherwise = 该模型已是 { $format } { $bits } bit 格式，不能再次量化。请把{ FIELD("quant_method") }设为{ CHOICE("quant_method", $method) }并选择 { $bits } bit，或改用未量化的原始模型。
quant-stored-activations = 该 { $format } 模型在推理时还会量化激活值或 KV 缓存。Nibble 按原样使用其权重，而激活值和 KV 缓存保持浮点，因此量化它们的推理服务给出的结果会略有不同。
quant-stored-setting = 该模型已用 { $method } 量化，而 Nibble 未实现其设置 { $name } = { $value }。请改用未量化的原始模型，或其他格式的版本。
tensor-undeclared-codes = { $name } 已用 GPTQ 或 AWQ 量化，但 config.json 未说明是哪一种。请把该模型的 quantization_config 加入此文件。
quant-stored-used = 该模型已是 { $method } { $bits } bit 格式，将按原样训练，量化参数以模型文件为准。
tuner-full-quantized = 全参数微调无法训练量化后的权重。请把{ FIELD("tuner") }改为{ CHOICE("tuner", "lora") }，或使用未量化的模型并把{ FIELD("quant_bits") }设为{ CHOICE("quant_bits", "0") }。
slb-needs-other-task = slb 只支持图像模型、表格模型 mlp，以及{ CHOICE("task", "llm-sft") }和{ CHOICE("task", "llm-pretrain") }任务。当前任务请用 bnb（4、8 bit）或 hqq（1、2、3、4、8 bit）。
slb-needs-full = slb 直接训练权重本身，不能使用适配器。请把{ FIELD("tuner") }设为{ CHOICE("tuner", "full") }。
slb-bad-dtype = slb 不支持“{ $value }”。请先写激活类型 int8，再写权重类型 int1、int2 或 int4。
slb-dtype-contradicts = { FIELD("quant_dtype") }表示 { $bits } bit 的 slb，与{ FIELD("quant_method") }或{ FIELD("quant_bits") }矛盾。请只保留一处。
slb-ends-before-start = 升温在 { $end } 处结束，早于开始的 { $start }。请调大{ FIELD("t_end_time") }或调小{ FIELD("t_start_time") }。
slb-no-epoch-left = 总共 { $epochs } 轮都会被跳过。请调小{ FIELD("has_trained_epoch") }或调大{ FIELD("epochs") }。
slb-never-soft = 权重从第一步起就被固定，将一直是随机值。请调大{ FIELD("epochs") }或{ FIELD("t_end_time") }，或把{ FIELD("slb_recipe") }设为{ CHOICE("slb_recipe", "tuned") }。
slb-only-rounds = 权重从第一步起就被固定，只会取整而不会搜索。如需搜索，请调大{ FIELD("t_end_time") }或{ FIELD("epochs") }（语言模型为{ FIELD("qat_epochs") }）。
slb-cooling = { FIELD("t_factor") }小于 1 时温度不升反降，权重会远离量化值。请使用大于 1 的系数。
slb-too-cool = 升温不足：权重固定时温度只有 { $last }，会损失精度。请把{ FIELD("t_factor") }调到 { $factor } 左右。
slb-no-time = 升温不足：权重固定时温度只有 { $last }，会损失精度。请拉大{ FIELD("t_start_time") }与{ FIELD("t_end_time") }的间隔，或调大{ FIELD("epochs") }（语言模型为{ FIELD("qat_epochs") }）。
slb-nothing-trained = { FIELD("has_trained_epoch") }跳过了调度的开头，但权重仍是随机值。请把它设为 0，或在{ FIELD("init_from") }中填写之前的训练结果。
slb-delay-outlasts = 训练共 { $steps } 步，结束时还未到{ FIELD("act_quant_delay") }，激活不会被量化。请调小{ FIELD("act_quant_delay") }。
slb-classic-needs-norm = 经典方案没有缩放因子，要求每层之后有 BatchNorm，而该模型没有。请把{ FIELD("slb_recipe") }设为{ CHOICE("slb_recipe", "tuned") }。
slb-no-batch-norm = 该模型没有 BatchNorm，{ FIELD("enable_bn_calibration") }不起作用。
conv-needs-slb = bnb 和 hqq 量化的是 Transformer 的线性层，而 { $model } 是卷积网络。请把{ FIELD("quant_method") }设为{ CHOICE("quant_method", "slb") }，位宽取 1、2 或 4 bit。
conv-needs-full = LoRA 作用于 Transformer 的线性层，而 { $model } 是卷积网络。请把{ FIELD("tuner") }设为{ CHOICE("tuner", "full") }。
image-size-fixed = 这份权重只适用于 { $size } 像素的图像。请把{ FIELD("image_size") }留空，图片会自动缩放。
no-remote-python = “{ $value }”需要运行模型仓库里的 Python 代码，Nibble 从不这样做。请去掉该参数，并使用带 tokenizer.json 的模型。
early-stopping-needs-validation = 早停需要验证数据。请填写{ FIELD("valid_path") }，或把{ FIELD("valid_ratio") }设为大于 0。
length-limited = 该模型最多支持 { $limit } 个位置，{ FIELD("max_length") }已相应调小。
length-beyond-training = 该模型训练时的上下文只有 { $limit } 个 token，更长的样本效果会很差。除非有意扩展上下文，否则请调小{ FIELD("max_length") }。
module-unknown = 该模型没有名为“{ $name }”的线性层。可选：{ $known }。

## 设备

memory-short = 该任务约需 { $peak }，而设备可用的只有 { $device }，内存（显存）很可能不足。做以下调整后约需 { $after }。{ $changes }。
memory-short-whatever = 该任务约需 { $peak }，而设备可用的只有 { $device }。在该任务允许的范围内调整批大小、序列长度、LoRA 秩或位宽后仍然不够。请换更小的模型或更大的设备。
device-no-gpu = 指定了 { $device }，但本机没有检测到 NVIDIA GPU。请把{ FIELD("device") }改为 cpu 或 auto。
device-no-such-gpu = 没有 { $device } 这张卡，可选范围是 cuda:0 到 cuda:{ $last }。
device-no-kernels = 当前的 libtorch 没有适用于 { $device }（计算能力 { $capability }）的算子。请参照 docs/install.md 安装匹配的版本（源码安装时，取消 LIBTORCH 环境变量后重新运行 scripts/build），或改用其他设备。
device-contradicts-use-cpu = 已开启{ FIELD("use_cpu") }，{ FIELD("device") }却指定了 GPU，请只保留一项。
device-cpu-libtorch = 本机有 NVIDIA GPU，但 Nibble 使用的 libtorch 不带 CUDA。请参照 docs/install.md 安装合适的版本（源码安装时重新运行 scripts/build），或把{ FIELD("device") }设为 cpu。
device-driver = 本机有 NVIDIA GPU，但 libtorch 无法使用，可能是驱动太旧（当前驱动支持 CUDA { $driver }）。请把驱动升级到 580 及以上，或参照 docs/install.md 安装匹配的 libtorch（源码安装时重新运行 scripts/build）。如果要用 CPU 训练，请把{ FIELD("device") }设为 cpu。

## 模型

hub-unreachable = 连不上 { $endpoint }（{ $detail }）。请检查网络，或在启动 Nibble 前把 HF_ENDPOINT 设为镜像站，也可以直接填本地路径。
hub-offline = 这不是本地路径，缓存里的文件也不全，而 HF_HUB_OFFLINE 或 TRANSFORMERS_OFFLINE 禁止了下载。请取消该环境变量，或改填本地路径。
hub-gated = { $id } 需要申请授权。请先到 { $endpoint }/{ $id } 同意许可协议，再把 HF_TOKEN 设为该账号的访问令牌并重启 Nibble。
hub-no-model = 本地没有 { $id } 这个目录，{ $endpoint } 上也找不到该模型或无权访问。请检查拼写；私有模型需在启动 Nibble 前设置 HF_TOKEN。
hub-no-dataset = 本地没有 { $id } 这个路径，{ $endpoint } 上也找不到该数据集或无权访问。请检查拼写；私有数据集需在启动 Nibble 前设置 HF_TOKEN。
hub-no-such-path = { $id } 中没有“{ $path }”这个文件或目录。请对照模型平台上的文件列表。
hub-no-revision = { $id } 没有“{ $revision }”这个版本。请填分支、tag 或 commit，或者留空。
hub-corrupt = { $url } 下载后校验不通过，已丢弃。请重试，或换一个 HF_ENDPOINT。
model-not-found = “{ $model }”既不是目录，也不是模型 ID。请填包含 config.json 的目录，或 Qwen/Qwen3-0.6B 这样的 ID。
model-not-built-in = “{ $model }”不是内置模型，也不是目录或模型 ID。请从 { $known } 中选择，或填写 microsoft/resnet-50 这样的 ID。
embedder-steps-left-out = Nibble 不会执行该模型 sentence-transformers 流程中的这些部分：{ $steps }。训练结果不含它们，因此其向量从一开始就与原模型不同。如需避免，请选择只做池化和归一化的模型。
model-for-images = { $model } 是图像模型。请把{ FIELD("task") }设为{ CHOICE("task", "image-classification") }，或改选语言模型。
init-other-architecture = 那次训练用的是另一个模型（{ $model }）。请把{ FIELD("model") }改为它，或换一次训练作为起点。
model-file-missing = { $model } 缺少 { $file }。请选择完整的 transformers 格式模型，或把缺的文件下载到模型目录。
model-no-safetensors = { $model } 没有 safetensors 权重。请换用提供该格式的版本；不支持 .bin 和 GGUF。
model-family-unsupported = 暂不支持“{ $found }”架构，请从这些架构中选择模型：{ $supported }。
model-setting-unsupported = 模型的 config.json 中 { $name } = { $value }，Nibble 不支持。请换一个模型，或修正该文件。
model-sizes-implausible = 按模型 config.json 中的尺寸计算，权重多达 { $count } 个，没有这样大的模型。请修正该文件。
model-has-no-classifier = transformers 没有为该模型系列提供 ForSequenceClassification 类，因此无法加载{ CHOICE("task", $task) }任务的训练结果。请改用其他系列的模型，如 Qwen3。
gguf-setting-unsupported = llama.cpp 不支持该模型的 { $name } 设置，输出会与训练出的模型不同。请改用其他格式，如 compressed-tensors 或 merged。
model-already-quantized = 该模型已用 { $method } 量化，Nibble 无法在其上训练。请改用未量化的原始模型，或 GPTQ、AWQ、FP8、MXFP4、compressed-tensors、bitsandbytes 格式的版本。
tensor-file-damaged = { $path } 已损坏或不完整（{ $detail }），请删除后重新下载或拷贝。
tensor-missing = 权重中缺少 { $name }，请确认权重与 config.json 属于同一个模型。
tensor-shape = { $name } 的形状是 { $found }，应为 { $expected }。请确认权重与配置是配套的。
tensor-unreadable-codes = 量化权重 { $name } 已损坏，或 Nibble 无法读取其布局。请使用未量化的模型。
tensor-dtype = { $name } 的数据类型是 { $dtype }，Nibble 无法读取。请选择 float32、float16 或 bfloat16 的模型。
tensor-quant-state = { $name } 的量化格式 Nibble 无法读取（{ $state }）。请使用 block 大小为 64 的权重，或未量化的原始模型。
tokenizer-failed = 分词失败（{ $detail }），请检查模型的 tokenizer.json。
tokenizer-no-end = { $model } 没有定义结束 token（EOS），模型学不会停止。请在它的 tokenizer_config.json 中设置 eos_token。
template-failed = 对话模板渲染失败（{ $detail }）。请修正这条对话，或换一个{ FIELD("chat_template") }。
template-no-end = 对话模板没有用特殊 token 结束回复，模型学不会停止。请提供在每条回复后加上 { $token } 的{ FIELD("chat_template") }。
template-drops-reply = 对话模板丢掉了回复中的部分内容（“{ $text }”）。请提供能保留它的{ FIELD("chat_template") }，或从数据中删去。
template-fallback = 该模型没有对话模板。Nibble 将使用纯文本模板（以“### User:”“### Assistant:”分隔，回复以 { $token } 结尾），并随结果一起保存。如需其他模板，请设置{ FIELD("chat_template") }。
template-untrained = 对话模板用 { $untrained } 结束回复，但该模型没有训练过这个 token，只训练适配器也学不会。Nibble 将改用以 { $token } 结尾的纯文本模板，并随结果一起保存。想保留原模板，请选用该模型的 Instruct 版本，或把{ FIELD("tuner") }设为{ CHOICE("tuner", "full") }。
end-token-untrained = 该模型没有训练过 { $token } 及其他特殊 token，只训练适配器学不会停止。请把{ FIELD("tuner") }设为{ CHOICE("tuner", "full") }，或换一个模型。
teacher-other-vocabulary = { $model } 的词表与学生模型不同，二者的预测无法比较。请选择分词器和词表大小都相同的教师模型。
teacher-too-short = 教师模型最多读取 { $limit } 个 token。请把{ FIELD("max_length") }调小到该值，或换一个教师模型。
teacher-without-weight = { FIELD("distill_weight") }为 0 时不会向教师模型学习。请调大该值，或把{ FIELD("teacher_model") }留空。
init-no-result = { $path } 中没有已完成的训练结果或适配器。请换一个，或等那次训练完成；在服务器上可以设置{ FIELD("after") }自动等待。
init-replaces-model = { FIELD("init_from") }是全参数微调的结果，因此用 { $path } 代替{ FIELD("model") }。
adapter-unsupported = 该适配器的 { $name } 设置 Nibble 不支持，请使用普通的 LoRA 或 DoRA 适配器。
adapter-other-model = 该适配器作用于 { $name }，而当前模型的 block 里没有这个线性层。请把{ FIELD("model") }改为它原来的基座模型。
adapter-other-base = 该适配器的基座模型是 { $model }。如果与{ FIELD("model") }不是同一份权重，初始效果会很差。
adapter-base-requantized = 该适配器是在 { $method } { $bits } bit 的基座模型上训练的。本任务会重新量化原始基座模型，因此起始 loss 与那次训练不同。
adapter-settings-differ = 该适配器的参数与当前不一致。要从它继续训练，请设置 { $needed }。
adapter-no-tokenizer = 该适配器没有自带分词器，将使用基座模型的。

## 文件与训练

file-unreadable = 无法读取 { $path }：{ $detail }。请检查文件及其权限。
file-unwritable = 无法写入 { $path }：{ $detail }。请检查权限，或换一个目录。
disk-full = { $path } 所在的磁盘已满。清理出空间后即可继续训练，已保存的检查点不受影响。
format-too-new = { $path } 的 format_version 是 { $found }，当前 Nibble 最高支持 { $known }，请升级 Nibble。
run-not-found = { $path } 中没有 job.json，请指定一次训练的输出目录。
run-foreign-file = { $path } 不是 Nibble 训练生成的文件，继续的话会被覆盖。请为这次训练单独指定一个目录。
run-busy = { $path } 中已有训练在进行。请等它结束，或换一个 --output-dir。
run-stopped = 已按要求停止。
result-not-packed = { $path } 不是打包模型文件。请填训练的输出目录，或 slb 训练产出的 model.packed.safetensors。
eval-no-parts = { $path } 没有划分，因此评估的是全部数据，而不只是“{ $name }”。
resume-settings-changed = 参数与这次训练原先的不一致（{ $changes }）。要继续训练请改回原值，否则请换一个目录重新开始。
resume-model-changed = 基座模型的权重与保存检查点时不一致。请恢复原来的权重（来自模型平台的模型可把{ FIELD("model_revision") }设为 { $version }），或重新开始训练。
resume-data-changed = { FIELD($name) }的内容（或分词器）与保存检查点时不一致。请恢复原样，或重新开始训练。
checkpoint-damaged = 检查点 { $path } 已损坏，将从它之前的状态继续训练。
best-step-used = 验证 loss 在第 { $best } 步最低，到第 { $last } 步都没有再下降，因此结果使用第 { $best } 步的权重。
best-checkpoint-lost = 最佳检查点 { $path } 已丢失或损坏，结果改用最后一步的权重。
tracker-failed = { $name } 可能缺少部分指标（{ $detail }）。训练不受影响，完整记录见 events.jsonl。请检查它的配置和网络。
wandb-no-key = 没有找到密钥，不会向 Weights & Biases 上报。请运行 wandb login，或在启动 Nibble 前设置 WANDB_API_KEY。
wandb-switched-off = WANDB_MODE 为 { $mode }，不会向 Weights & Biases 上报。需要上报请取消该环境变量。
steps-skipped = 有 { $count } 步因 loss 或梯度为 NaN/Inf 被跳过。如果次数较多，请调小{ FIELD("learning_rate") }；float16 下也可调小{ FIELD("init_scale") }。
loss-diverged = 训练发散：第 { $step } 步的 loss 为 NaN/Inf（已连续 { $count } 步）。请调小{ FIELD("learning_rate") }、把{ FIELD("max_grad_norm") }设为正数，或把 float16 换成 bfloat16、float32 后重新训练。
diverged-after-best = 训练在第 { $step } 步发散，因此提前结束。如需训练更久，请调小{ FIELD("learning_rate") }后重新训练。
every-step-overflowed = 没有学到任何内容：全部 { $count } 步的梯度在缩放后都超出了 float16 的范围。请增加训练步数让缩放系数稳定下来，改用 bfloat16 或 float32，或把{ FIELD("mixed_precision") }设为 fp16 并调小{ FIELD("init_scale") }。
out-of-memory = 显存或内存不足。请开启{ FIELD("gradient_checkpointing") }，调小{ FIELD("max_length") }、{ FIELD("train_batch_size") }或{ FIELD("quant_bits") }，或换用更小的模型。有多张 GPU 时，可把{ FIELD("sharding") }设为{ CHOICE("sharding", "full") }。如果有其他程序占用该设备，请先结束它，或改用其他设备。
kernels-unknown = NIBBLE_KERNELS 的值“{ $value }”无效，已忽略。本机可选：{ $choices }。
kernels-not-compiled = CUDA 算子编译失败（{ $detail }），训练会变慢，显存占用也会高于预估。请使用 scripts/libtorch 安装的 libtorch。
kernel-differs = CUDA 算子 { $name } 未通过自检（{ $detail }），已改用较慢的通用实现。训练结果不受影响；欢迎附上“nibble doctor”的输出反馈此问题。
trainer-error = 训练进程出错：{ $detail }。可运行“nibble doctor”检查本机环境，详情见 train.log。
trainer-killed = 训练进程被强制结束，多半是内存不足。可以从最近的检查点继续训练；如果再次出现，请调小{ FIELD("max_length") }或换用更小的模型。
trainer-cannot-start = 无法运行 nibble-trainer（{ $detail }）。请把它放在 nibble 旁边或加入 PATH；如果 libtorch 挪了位置，请把 LD_LIBRARY_PATH 指向它的 lib 目录；如果尚未安装，请参照 docs/install.md 安装。

## 任务与 HTTP

job-not-found = 任务不存在，可能已被删除，请查看任务列表。
job-no-such-file = 该任务没有“{ $name }”这个文件。请检查文件名，或等任务写出后再试。
job-no-model = 该任务还没有产出模型。请等训练完成，或指定它的一个检查点。
job-key-reused = 这个 Idempotency-Key 已用于任务 { $id }，且参数不同。新任务请换一个 key。
job-too-large = 该任务很可能内存不足，因此没有加入队列。请修改设置，或选择仍然开始。
job-not-stoppable = 该任务已经结束，无需停止。
job-not-resumable = 只有已停止或失败的任务才能继续。想再训练一次，请复制该任务。
job-not-waiting = 只有排队中的任务才能调整顺序。
job-not-deletable = 该任务正在运行，请先停止。
dataset-not-found = 没有这个上传文件，可能已被删除。请查看数据集列表。
dataset-in-use = 还有未完成的任务要用到 { $name }：{ $jobs }。请等它们完成，或先删除这些任务。
upload-empty = 文件是空的，请换一个有内容的文件。
upload-several = 一次只能拖入一个文件。目录请先打包成 zip。
upload-broken = 文件没有完整上传，请重试。
http-invalid = 有 { $count } 处需要修改，本次提交未生效。
http-foreign-host = 尚未创建账号时，Nibble 只接受通过 localhost 的访问，不接受“{ $host }”。请用 localhost 打开，或先用“nibble user add 用户名 --admin”创建账号。
http-cross-site = 该请求不是来自 Nibble 自己的页面，已拒绝。脚本请使用 API 令牌而不是 cookie；反向代理需要透传 Host 请求头。
http-bad-json = 请求体不是 JSON 对象（{ $detail }），请发送一个不嵌套的参数对象。
http-bad-request = 无法解析请求，请对照 /api/v1/openapi.json 检查。
http-not-found = 这个地址不存在，请检查是否输错。
http-wrong-method = 这个地址不支持该请求方法，接口列表见 /api/v1/openapi.json。
http-too-large = 请求过大。请先把数据上传到 /api/v1/datasets，再填写返回的路径。
http-disk-full = 服务器磁盘已满，未能保存。请清理出空间后重试。
http-internal = 服务器内部出错，原因见服务器日志。

## 命令行

cli-error = 错误：
cli-warning = 警告：{ $message }
cli-device = 训练设备：{ $device }，精度：{ $precision }
cli-bad-update = --update 中的“{ $item }”没有取值。请写成 name=value，各项之间用空格分隔。
cli-job-malformed = { $path } 不是合法的 JSON 或 YAML 参数对象（{ $detail }），请修正。
cli-folder-in-use = { $path } 中已有不属于 Nibble 的训练结果，请换一个 --output-dir。
cli-already-finished = { $path } 中的训练已经完成。想再训练一次，请换一个 --output-dir。
cli-finished = 训练完成，结果保存在 { $path }。
cli-stopping = 正在保存检查点并停止。再按一次 Ctrl-C 可立即退出。
cli-stopped = 训练已中途停止，再次运行同一条命令即可继续。
cli-sample =
    提示词：{ $prompt }
    训练前：{ $before }
    训练后：{ $after }
serve-ready = Nibble 的数据保存在 { $path }。请打开：
serve-stopping = 运行中的任务正在保存检查点，下次启动时会自动继续。再按一次 Ctrl-C 可立即终止。
serve-bad-address = “{ $address }”不是合法的地址，请按 127.0.0.1:7860 的格式填写。
serve-cannot-listen = 无法监听 { $address }（{ $detail }），请用 --addr 换一个端口。
serve-already-running = 已有另一个 Nibble 服务器在使用 { $path }。请直接使用它，或换一个 --data-dir。
doctor-libtorch = Nibble { $nibble }，libtorch { $version }（{ $build } 版）
doctor-driver = NVIDIA 驱动：支持 CUDA { $cuda }
doctor-no-driver = NVIDIA 驱动：未安装
doctor-cpu = cpu：{ $threads } 线程，{ $memory }
doctor-chosen = 任务将在 { $device } 上运行。
doctor-ok = 通过
doctor-failed = 未通过：{ $reason }
doctor-no-learning = loss 没有下降
doctor-differs = loss 与 CPU 上的结果不一致
doctor-total = 通过 { $passed } 项，未通过 { $failed } 项。

model-has-no-router = 该模型不是混合专家（MoE）模型，没有可做负载均衡的路由器。请把此项设为 0。
router-has-no-aux-loss = 该模型的路由器靠固定偏置来均衡各专家，不使用辅助损失。请把此项设为 0。
experts-adapted-together = LoRA 会同时作用于一层的所有专家，且 { $gate } 与 { $up } 合为一个矩阵。请两者都写或都不写，并且不要带专家编号。
experts-need-plain-lora = PEFT 无法加载在专家上使用{ FIELD($name) }的适配器。请关闭该项，或把{ FIELD("target_modules") }设为 { $modules }，以跳过专家。
compressed-tensors-needs-separate-experts = transformers 无法从 compressed-tensors 加载该系列模型的专家权重。如需低比特文件，请使用 GGUF。
calibrated-experts-only-in-nibble = transformers 无法从 compressed-tensors 加载该系列模型的专家权重，因此校准后的基座模型只能由 Nibble 加载。如需在其他工具中使用，请导出为合并模型或 GGUF。
experts-skipped-together = 同一层的所有专家必须使用相同的格式。填写名称时请不要带专家编号。
