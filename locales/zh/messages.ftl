# 报错与警告：先说原因，再说怎么办。

## 参数

param-unknown = 没有名为“{ $name }”的参数，最接近的是 { $nearest }。
param-unknown-far = 没有名为“{ $name }”的参数，也没有相近的。请删除它；全部参数见“nibble train --help”。
param-required = { $name } 是必填项，请填写。
param-given-twice = { $name } 用不同的别名传了两次，且取值不一致，请只保留一个。
param-no-effect = { $name } 在本任务中不生效，仅当 { $condition } 时才起作用。
param-idle = { $name } 在本任务中不生效：{ $reason }
idle-without-folder = data_path 是单个文件，不是分好数据集的目录。
idle-with-valid-path = 验证数据已由 valid_path 指定。
idle-without-hub = 只有来自 Hub 的模型才有版本。
idle-ema = 总共只有 { $steps } 步，还没开始平均就结束了。请调小 ema_update_after_step。
value-not-single = 这里只能填一个值，不能是列表或对象。
value-not-a-choice = 不支持“{ $value }”，可选值：{ $choices }。
value-not-number = “{ $value }”不是数字，请按 16、0.05 或 2e-4 的格式填写。
value-not-whole = { $value } 不是整数，请去掉小数部分。
value-not-bool = “{ $value }”不是布尔值，请填 true 或 false。
value-out-of-range = { $value } 超出范围，取值应在 { $range } 内。
value-too-long = 内容过长，请控制在 { $limit } 个字符以内。
value-has-control = 内容里有换行或其他控制字符，请写成一行。
quant-pair = { $method } 不支持 { $bits } bit 量化。quant_method 与 quant_bits 的可用组合：{ $valid }。不量化时两项都不要填。
quant-use-bnb = Nibble 没有“{ $value }”这种量化方式，最接近的是 bnb。
quant-use-hqq = Nibble 没有“{ $value }”这种量化方式，最接近的是 hqq。
quant-stored-differs = 该模型已是 bnb { $bits } bit 格式，不能再次量化。请选择 bnb 和 { $bits } bit，或改用未量化的原始模型。
quant-stored-used = 该模型已是 bnb { $bits } bit 格式，将按原样训练，量化参数以模型文件为准。
tuner-full-quantized = 全参数微调无法训练量化后的权重。请把 tuner 改为 lora，或使用未量化的模型并把 quant_bits 设为 0。
slb-needs-images = slb 只能训练图像模型。语言模型请用 bnb（4、8 bit）或 hqq（1、2、3、4、8 bit）。
slb-needs-full = slb 直接训练权重本身，不使用适配器。请将 tuner 设为 full。
slb-bad-dtype = slb 不支持“{ $value }”。请先写激活类型 int8，再写权重类型 int1、int2 或 int4。
slb-dtype-contradicts = quant_dtype 表示 { $bits } bit 的 slb，与 quant_method 或 quant_bits 矛盾。请只保留一处。
slb-ends-before-start = 搜索在 { $end } 结束，早于开始升温的 { $start }。请调大 t_end_time 或调小 t_start_time。
slb-no-epoch-left = 总共 { $epochs } 个 epoch，这样就没有可训练的了。请调小 has_trained_epoch 或调大 epochs。
slb-never-soft = 权重从第一步起就被固定，将一直是随机值。请调大 epochs 或 t_end_time，或改用 tuned 方案。
slb-only-rounds = 权重从第一步起就被固定，只会取整而不会搜索。如需搜索，请调大 epochs 或 t_end_time。
slb-cooling = t_factor 小于 1 时温度不升反降，权重会远离量化值。请使用大于 1 的系数。
slb-too-cool = 退火不充分：权重固定时温度只有 { $last }，会损失精度。请将 t_factor 调到 { $factor } 左右。
slb-no-time = 退火不充分：权重固定时温度只有 { $last }，会损失精度。请拉大 t_start_time 与 t_end_time 的间隔，或调大 epochs。
slb-nothing-trained = has_trained_epoch 跳过了调度的开头，但权重仍是随机值。请用 init_from 指定之前的训练，或将其设为 0。
slb-delay-outlasts = 训练共 { $steps } 步，结束时还未到 act_quant_delay，激活不会被量化。请调小 act_quant_delay。
slb-classic-needs-norm = classic 方案没有缩放因子，要求每层之后有 BatchNorm，而该模型没有。请将 slb_recipe 设为 tuned。
slb-no-batch-norm = 该模型没有 BatchNorm，enable_bn_calibration 不起作用。
conv-needs-slb = bnb 和 hqq 量化的是 Transformer 的线性层，而 { $model } 是卷积网络。请将 quant_method 设为 slb，位数取 1、2 或 4。
conv-needs-full = LoRA 作用于 Transformer 的线性层，而 { $model } 是卷积网络。请将 tuner 设为 full。
image-size-fixed = 这份权重只适用于 { $size } 像素的图像。请将 image_size 留空，图片会自动缩放。
no-remote-python = “{ $value }”需要运行模型仓库里的 Python 代码，Nibble 从不这样做。请去掉该参数，并使用带 tokenizer.json 的模型。
early-stopping-needs-validation = 早停需要验证数据。请填写 valid_path，或把 valid_ratio 设为大于 0。
length-limited = 该模型最多支持 { $limit } 个位置，max_length 已相应调低。
length-beyond-training = 该模型训练时的上下文只有 { $limit } 个 token，更长的样本效果会很差。除非有意扩展上下文，否则请调小 max_length。
module-unknown = 该模型没有名为“{ $name }”的线性层。每个 block 包含：{ $known }。

## 设备

device-no-gpu = 指定了 { $device }，但本机没有检测到 NVIDIA GPU。请把 device 改为 cpu 或 auto。
device-no-such-gpu = 没有 { $device } 这张卡，可选范围是 cuda:0 到 cuda:{ $last }。
device-contradicts-use-cpu = use_cpu 为 true，device 却指定了 GPU，请只保留一项。
device-cpu-libtorch = 本机有 NVIDIA 显卡，但 Nibble 编译时用的 libtorch 不带 CUDA。请重新运行 scripts/build 获取合适的版本，或把 device 设为 cpu。
device-driver = 本机有 NVIDIA 显卡，但 libtorch 用不了，可能是驱动太旧（当前驱动支持 CUDA { $driver }）。请把驱动升级到 580 及以上，或重新运行 scripts/build 获取匹配的 libtorch。确实要用 CPU 训练，请把 device 设为 cpu。

## 模型

hub-unreachable = 连不上 { $endpoint }（{ $detail }）。请检查网络，或在启动 Nibble 前把 HF_ENDPOINT 设为镜像站，也可以直接填本地模型目录。
hub-offline = 缓存里的模型文件不全，而 HF_HUB_OFFLINE 禁止了下载。请取消该环境变量，或改填本地模型目录。
hub-gated = { $id } 需要申请授权。请先到 { $endpoint }/{ $id } 同意许可协议，再把 HF_TOKEN 设为该账号的 token 并重启 Nibble。
hub-no-model = 本地没有 { $id } 这个目录，{ $endpoint } 上也找不到该模型或无权访问。请检查拼写；私有模型需在启动 Nibble 前设置 HF_TOKEN。
hub-no-revision = { $id } 没有“{ $revision }”这个版本。请填分支、标签或 commit，或者留空。
hub-corrupt = { $url } 下载后校验不通过，已丢弃。请重试，或换一个 HF_ENDPOINT。
model-not-found = “{ $model }”既不是目录，也不是 Hub 模型 ID。请填包含 config.json 的目录，或 Qwen/Qwen3-0.6B 这样的 ID。
model-not-built-in = “{ $model }”不是内置模型，也不是目录或 Hub ID。请从 { $known } 中选择，或填写 microsoft/resnet-50 这样的 ID。
model-for-images = { $model } 是图像模型。请将 task 设为 image-classification，或改选语言模型。
init-other-architecture = 那次训练用的是另一个模型（{ $model }）。请将 model 设为它所用的模型，或从别的训练开始。
model-file-missing = { $model } 缺少 { $file }。请选择完整的 transformers 格式模型，或把缺的文件下载到模型目录。
model-no-safetensors = { $model } 没有 safetensors 权重。请换用提供该格式的版本；不支持 .bin 和 GGUF。
model-family-unsupported = 暂不支持“{ $found }”架构，请从这些架构中选择模型：{ $supported }。
model-setting-unsupported = 模型的 config.json 中 { $name } = { $value }，Nibble 不支持。请换一个模型，或修正该文件。
model-already-quantized = 该模型已用 { $method } 量化，Nibble 无法在其上训练。请改用未量化的原始模型。
tensor-file-damaged = { $path } 已损坏或不完整（{ $detail }），请删除后重新下载或拷贝。
tensor-missing = 权重中缺少 { $name }，请确认权重与 config.json 属于同一个模型。
tensor-shape = { $name } 的形状是 { $found }，应为 { $expected }。请确认权重与配置是配套的。
tensor-dtype = { $name } 的数据类型是 { $dtype }，Nibble 无法读取。请选择 float32、float16 或 bfloat16 的模型。
tensor-quant-state = { $name } 的量化格式 Nibble 无法读取（{ $state }）。请使用 block 大小为 64 的权重，或未量化的原始模型。
tokenizer-failed = 分词失败（{ $detail }），请检查模型的 tokenizer.json。
tokenizer-no-end = { $model } 没有定义结束符，模型学不会停止。请在它的 tokenizer_config.json 中设置 eos_token。
template-failed = 对话模板渲染失败（{ $detail }）。请修正这条对话，或换一个 chat_template。
template-no-end = 对话模板没有用特殊 token 结束回复，模型学不会停止。请提供在每条回复后加上 { $token } 的 chat_template。
template-drops-reply = 对话模板丢掉了回复中的部分内容（“{ $text }”）。请提供能保留它的 chat_template，或从数据中删去。
template-fallback = 该模型没有对话模板。Nibble 将使用纯文本模板（以“### User:”“### Assistant:”分隔，回复以 { $token } 结尾），并随结果一起保存。如需其他模板，请设置 chat_template。
template-untrained = 对话模板用 { $untrained } 结束回复，但该模型没有训练过这个 token，适配器也教不会。Nibble 将改用以 { $token } 结尾的纯文本模板，并随结果一起保存。想保留原模板，请选用该模型的 Instruct 版本，或设置 tuner=full。
end-token-untrained = 该模型没有训练过 { $token } 及其他特殊 token，适配器教不会它停止。请设置 tuner=full，或换一个模型。
init-no-result = { $path } 中没有已完成的训练结果或适配器。请等那次训练完成，或换一个。
init-replaces-model = init_from 是全参数微调的结果，将用 { $path } 代替 model。
adapter-unsupported = 该适配器的 { $name } 设置 Nibble 不支持，请使用普通的 LoRA 或 DoRA 适配器。
adapter-other-model = 该适配器作用于 { $name }，而当前模型的 block 里没有这个线性层。请把 model 改为它原来的基座模型。
adapter-other-base = 该适配器的基座模型是 { $model }。如果与 model 不是同一份权重，初始效果会很差。
adapter-settings-differ = 该适配器的参数与当前不一致。要从它继续训练，请设置 { $needed }。
adapter-no-tokenizer = 该适配器没有自带分词器，将使用基座模型的。

## 数据

data-missing = 找不到 { $path }。请填写运行 Nibble 的机器上的文件路径，或在页面上传文件。
data-not-a-file = { $path } 不是文件，请指定 JSON、JSONL 或 CSV 文件。
data-no-such-part = { $path } 中没有“{ $name }”对应的文件。目录中有：{ $files }。请用 train_split 或 valid_split 指定，或直接填文件路径。
data-part-ambiguous = 有多个文件都像“{ $name }”：{ $files }。请直接填文件路径，或把其余文件移走。
data-not-text = { $path } 不是 UTF-8、UTF-16 或 GBK 编码的文本，请另存为 UTF-8 的 JSON、JSONL 或 CSV。
data-read-failed = 读取数据失败（{ $detail }），请检查文件和磁盘。
data-empty = { $path } 里没有数据，请补充内容或换一个文件。
data-at-line = 第 { $line } 行：{ $reason }
data-cut-off = 括号还没闭合，文件就结束了。请重新拷贝文件，或补全括号。
data-open-quote = 引号没有闭合，请补上；JSON 字符串里的换行要写成 \n。
data-stray-quote = 有个单元格以引号开头，却没有在单元格末尾闭合，导致后面的行无法区分。请用引号把整个单元格括起来，里面的引号写成两个。
data-column-twice = 列名“{ $column }”重复了，请给其中一列改名。
data-no-such-column = 没有“{ $column }”这一列。文件中的列：{ $columns }。
data-columns-unclear = 无法判断该用哪些列训练。文件中的列：{ $columns }。请用 prompt_text_column 指定问题列，用 text_column 指定回复列。
data-no-text-column = 无法判断文本在哪一列。文件中的列：{ $columns }。请用 text_column 指定，或改用 .txt 文件。
data-columns-guessed = 列名不是常见格式，已把“{ $prompt }”当作问题、“{ $reply }”当作回复。如果不对，请设置 prompt_text_column 和 text_column。
data-columns-unused = 这些列不会参与训练：{ $columns }。如果需要，请用 prompt_text_column 或 text_column 指定。
data-none-usable = { $path } 中没有可用于训练的样本（跳过了 { $count } 条）。{ $first }
data-rows-skipped = { $path } 中有 { $count } 条样本被跳过，其中：
data-rows-truncated = { $path } 中有 { $count } 条样本被截断到 { $limit } 个 token。如需完整保留，请调大 max_length。
data-drop-last-leaves-none = 每步需要 { $batch } 条样本，但总共只有 { $rows } 条，开启 drop_last 后一条也不剩。请关闭它，或调小 train_batch_size。
sample-other-task = 该示例属于另一种任务。当前任务的示例是 { $sample }。
images-not-zip = { $path } 不是完整的 zip 文件（{ $detail }）。请提供每类图片一个子目录的目录或 zip。
images-none = { $path } 中没有 PNG、JPEG、WebP 或 BMP 图片。请提供每类图片一个子目录的目录或 zip。
images-one-class = { $path } 中的类别目录不足两个。请把每类图片放进以类名命名的目录，如 cat/ 和 dog/。
images-nested = 类别被识别为 { $classes }，但“{ $class }”里只有下一级目录。如果那些目录才是类别，请把 data_path 指向它们的上一级。
images-unlabelled = { $path } 中没有与训练类别同名的目录，因此不参与评估。如需对这些图片分类，请用“nibble predict”。
images-no-such-part = { $path } 中没有“{ $name }”这一部分。现有目录：{ $folders }。请填写含类别目录的那一个，或留空。
images-none-usable = { $path } 中没有可用的图片（跳过 { $count } 张）。{ $first }
images-skipped = { $path } 中有 { $count } 张图片被跳过，例如：
image-unreadable = { $name } 已损坏，或不是 PNG、JPEG、WebP、BMP 格式（{ $detail }）。请重新保存或删除它。
image-no-class = { $name } 不在任何类别目录中。请移入类别目录或删除它。
image-class-unknown = { $name } 属于类别“{ $class }”，但训练图片中没有这一类。请修改目录名，或在训练集中加入该类。
row-not-object = 这不是 JSON 对象，每条样本都应是带字段名的对象。
row-not-utf8 = 这一行不是合法的 UTF-8，请把整个文件另存为 UTF-8。
row-cut-off = 这一行不完整，请补全或删除。
row-bad-json = JSON 格式有误（第 { $line } 行：{ $detail }），请修正或删除。
row-too-many-cells = 这一行有 { $found } 列，而表头只有 { $expected } 列。含分隔符的单元格请用引号括起来。
row-field-missing = 缺少 { $field }，请补上或删除这条样本。
row-field-not-text = { $field } 应为文本，实际是 { $value }，请改成字符串。
row-field-not-list = { $field } 应为列表，实际是 { $value }，请改成 JSON 数组。
row-bad-history = history 的每一项都应是 [问题, 回复]，但有一项是 { $value }。
row-bad-message = { $field } 不是一条消息，需要包含 role 和 content，或 from 和 value。
row-bad-role = { $field } 的值是“{ $value }”，可选值：{ $allowed }。
row-bad-tool-call = { $field } 中的工具调用没有名称，请写成包含 name 和 arguments 的 JSON 对象。
row-no-reply = 没有可供训练的回复，请补上或删除这条样本。
row-no-text = 文本为空，请补上或删除这条样本。
row-too-long = 这条样本有 { $length } 个 token，超过了 max_length（{ $limit }）。请调大 max_length，或修改 truncation。
row-over-input-length = 这条样本有 { $length } 个 token，超过了 max_input_length（{ $limit }）。请缩短样本，或调大上限。
row-reply-cut = 这条样本有 { $length } 个 token，按 max_length（{ $limit }）截断后回复一点不剩。请调大 max_length，或修改 truncation。
row-token-unknown = token { $id } 超出了模型的词表，请使用与模型配套的分词器。

## 文件与训练

file-unreadable = 无法读取 { $path }：{ $detail }。请检查文件及其权限。
file-unwritable = 无法写入 { $path }：{ $detail }。请检查权限，或换一个目录。
disk-full = { $path } 所在的磁盘已满。清理出空间后即可继续训练，已保存的检查点不受影响。
format-too-new = { $path } 的 format_version 是 { $found }，当前 Nibble 最高支持 { $known }，请升级 Nibble。
run-not-found = { $path } 中没有 job.json，请指定一次训练的输出目录。
run-foreign-file = { $path } 不是 Nibble 训练生成的文件，继续的话会被覆盖。请为这次训练单独指定一个目录。
run-busy = { $path } 中已有训练在进行。请等它结束，或换一个 --output-dir。
run-stopped = 已按要求停止。
result-not-images = 该训练的任务是 { $task }，只有图像任务能这样评估、预测或导出。请用 PEFT 或 transformers 加载其 model 目录。
result-not-packed = { $path } 不是低比特模型文件。请给出训练目录，或 slb 训练产出的 model.packed.safetensors。
eval-no-parts = { $path } 没有划分子集，因此评估的是全部图片，而不只是“{ $name }”。
export-needs-slb = 只有 slb 训练才有低比特权重。请导出为 onnx，或以它为 init_from、用 quant_method slb 再训练。
resume-settings-changed = 参数与这次训练原先的不一致（{ $changes }）。要继续训练请改回原值，否则请换一个目录重新开始。
resume-model-changed = model 的权重与保存检查点时不一致。请恢复原来的权重（Hub 模型可把 model_revision 设为 { $version }），或重新开始训练。
resume-data-changed = { $name } 的数据（或分词器）与保存检查点时不一致。请恢复原样，或重新开始训练。
checkpoint-damaged = 检查点 { $path } 已损坏，将从它之前的状态继续训练。
best-step-used = 验证 loss 在第 { $best } 步最低，到第 { $last } 步都没有再下降，因此结果使用第 { $best } 步的权重。
best-checkpoint-lost = 最优检查点 { $path } 已丢失或损坏，结果改用最后一步的权重。
tracker-failed = { $name } 可能缺少部分指标（{ $detail }）。训练不受影响，完整记录见 events.jsonl。请检查它的配置和网络。
wandb-no-key = 没有设置 WANDB_API_KEY，不会向 Weights & Biases 上传。请在启动 Nibble 前设置。
wandb-switched-off = WANDB_MODE 为 { $mode }，不会向 Weights & Biases 上传。需要上传请取消该环境变量。
steps-skipped = 有 { $count } 步因 loss 或梯度为 NaN/Inf 被跳过。如果次数较多，请调小 learning_rate；float16 下也可调小 init_scale。
loss-diverged = 训练发散：第 { $step } 步的 loss 为 NaN/Inf（已连续 { $count } 步）。请调小 learning_rate、开启 max_grad_norm，或把 float16 换成 bfloat16、float32 后重新训练。
diverged-after-best = 训练在第 { $step } 步发散，因此提前结束。如需训练更久，请调小 learning_rate 后重新训练。
every-step-overflowed = 没有学到任何内容：全部 { $count } 步的梯度在缩放后都超出了 float16 的范围。请增加训练步数让缩放系数稳定下来，改用 bfloat16 或 float32，或把 mixed_precision 设为 fp16 并调小 init_scale。
out-of-memory = 显存或内存不足。请开启 gradient_checkpointing，调小 max_length、train_batch_size 或 quant_bits，或换用更小的模型。
trainer-error = 训练进程出错：{ $detail }。可运行“nibble doctor”检查本机环境，详情见 train.log。
trainer-killed = 训练进程被强制结束，多半是内存不足。可以从最近的检查点继续训练；如果再次出现，请调小 max_length 或换用更小的模型。
trainer-cannot-start = 无法运行 nibble-trainer（{ $detail }）。请把它放在 nibble 旁边或加入 PATH；如果 libtorch 挪了位置，请把 LD_LIBRARY_PATH 指向它的 lib 目录。

## 任务与 HTTP

job-not-found = 任务不存在，可能已被删除，请查看任务列表。
job-no-such-file = 该任务没有“{ $name }”这个文件。请检查文件名，或等任务写出后再试。
job-no-model = 该任务还没有产出模型，请在训练完成后下载。
job-key-reused = 这个 Idempotency-Key 已用于任务 { $id }，且参数不同。新任务请换一个 key。
job-not-stoppable = 该任务已经结束，无需停止。
job-not-resumable = 只有已停止或失败的任务才能继续。想再训练一次，请复制该任务。
job-not-waiting = 只有排队中的任务才能调整顺序。
job-not-deletable = 该任务正在运行，请先停止。
upload-too-large = 文件超过 { $limit }。请直接拷贝到服务器，再填写路径。
upload-broken = 文件没有完整上传，请重试。
http-invalid = 有 { $count } 处需要修改，任务尚未提交。
http-foreign-host = Nibble 只接受通过 localhost 的访问，不接受“{ $host }”。请用 localhost 或 127.0.0.1 打开；从其他机器访问请用 SSH 隧道。
http-cross-site = 请求来自其他网站，已拒绝。请在 Nibble 自己的页面上操作。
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
cli-device = 训练设备：{ $device }
cli-bad-update = --update 中的“{ $item }”没有取值。请写成 name=value，各项之间用空格分隔。
cli-job-malformed = { $path } 不是合法的 JSON 或 YAML 参数对象（{ $detail }），请修正。
cli-folder-in-use = { $path } 中已有不属于 Nibble 的训练结果，请换一个 --output-dir。
cli-already-finished = { $path } 中的训练已经完成。想再训练一次，请换一个 --output-dir。
cli-finished = 训练完成，结果保存在 { $path }。
cli-stopping = 正在保存检查点并停止。再按一次 Ctrl-C 可立即退出。
cli-stopped = 训练已中途停止，再次运行同一条命令即可继续。
cli-sample =
    提问：{ $prompt }
    训练前：{ $before }
    训练后：{ $after }
serve-ready = Nibble 的数据保存在 { $path }。请打开：
serve-stopping = 运行中的任务正在保存检查点，下次启动时会自动继续。再按一次 Ctrl-C 可直接退出。
serve-bad-address = “{ $address }”不是合法的地址，请按 127.0.0.1:7860 的格式填写。
serve-loopback-only = Nibble 没有账号体系，不能监听 { $address }。请使用 127.0.0.1:7860 这样的回环地址；从其他机器访问请用“ssh -L 7860:localhost:7860”。
serve-cannot-listen = 无法监听 { $address }（{ $detail }），请用 --addr 换一个端口。
serve-already-running = 已有另一个 Nibble 服务在使用 { $path }。请直接使用它，或换一个 --data-dir。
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
