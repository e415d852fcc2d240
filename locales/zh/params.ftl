# 每个参数有名称和 .help；.absent 说明留空的含义；.choice-取值 是选项的名称。

## 分组

group-job = 常规设置
group-quantization = 量化参数设置
group-slb = SLB 搜索
group-data = 数据设置
group-tuning = 微调设置
group-training = 训练参数
group-device = 设备与精度
group-ema = 权重滑动平均（EMA）
group-evaluation = 评估与采样
group-logging = 日志与检查点
group-tokenizer = 分词器
group-filing = 标签、备注与回调

## 任务

param-name = 任务名称
    .help = 显示在任务列表中。
    .absent = 选填
param-task = 任务类型
    .help = 希望模型学什么。
    .choice-llm-sft = 指令微调（SFT）
    .choice-llm-pretrain = 继续预训练（纯文本）
    .choice-image-classification = 图像分类
    .choice-llm-dpo = 偏好对齐（DPO）
    .choice-llm-orpo = 偏好对齐（ORPO）
    .choice-llm-reward = 奖励模型
    .choice-text-classification = 文本分类
    .choice-text-regression = 文本回归
    .choice-token-classification = 序列标注
    .choice-extractive-qa = 抽取式问答
    .choice-seq2seq = 序列到序列
    .choice-sentence-embedding = 句向量
    .choice-image-regression = 图像回归
    .choice-object-detection = 目标检测
    .choice-vlm = 视觉语言模型
    .choice-tabular = 表格数据
param-model = 模型
    .help = Hub ID 或本地目录。文本：Llama、Mistral、Qwen2、Qwen3、Phi-3、GPT-2、BERT、DistilBERT、RoBERTa、XLM-R、T5；图像：ResNet、ViT、DETR、SmolVLM，或内置的 lenet5、resnet20、vgg-small；表格：gbdt、mlp。
param-model_revision = 模型版本
    .help = Hub 上的分支、标签或 commit。
    .absent = main
param-seed = 随机种子
    .help = 决定数据顺序、新权重的初始化、数据增强、dropout 和采样。
param-backend = 运行后端
    .help = 任务在哪里运行。选 slurm 需要管理员先为服务器配置集群。
    .choice-local = 本机
    .choice-slurm = Slurm 集群
param-slurm_profile = 硬件规格
    .help = 由管理员预先定义，决定节点数、GPU 数、进程数和时限。
    .absent = 第一个

## 量化

param-quant_bits = 量化bit数
    .help = 每个权重的位数。位数越少，模型越小，精度损失越大。
    .choice-0 = 不量化
    .choice-1 = 1 bit
    .choice-2 = 2 bit
    .choice-3 = 3 bit
    .choice-4 = 4 bit
    .choice-8 = 8 bit
param-quant_method = 量化方式
    .help = bnb（4、8 bit，默认）和 hqq（任意位宽）冻结权重并训练 LoRA；slb（1、2、4 bit）直接训练图像模型的低比特权重。
    .choice-bnb = bnb（bitsandbytes）
    .choice-hqq = hqq（半二次量化）
    .choice-slb = slb（低比特权重搜索）
param-bnb_4bit_compute_dtype = 计算精度
    .help = 4 bit 权重反量化后参与计算的精度。
    .absent = 自动（设备上最快的）
param-bnb_4bit_quant_type = 量化类型
    .help = NF4 适合正态分布的权重，损失通常比 FP4 小。
    .choice-nf4 = NF4
    .choice-fp4 = FP4
param-bnb_4bit_use_double_quant = 双重量化
    .help = 对量化常数再做一次量化，每个权重再省 0.37 bit。
param-llm_int8_threshold = 离群值阈值
    .help = 激活值达到该阈值的维度保持浮点计算，0 表示不处理离群值。
param-hqq_group_size = 分组大小
    .help = 共用一组量化参数的权重个数。越小越精确，也越占显存。
param-quant_skip_modules = 不量化的层
    .help = 层名，如 down_proj 或 layer1。保留 lm_head 则不量化语言模型的输出头；分类头始终为浮点。

## SLB

param-slb_recipe = 训练方案
    .help = tuned 增加逐通道缩放、首层保持浮点，并按训练长度自动安排升温；classic 为参考实现的原始方法。
    .choice-tuned = 调优（tuned）
    .choice-classic = 经典（classic）
param-t_start_val = 初始温度
    .help = 温度越高，每个权重越集中于一个量化值。
param-t_factor = 温度系数
    .help = 温度每个 epoch 乘以该值。
    .absent = 按训练长度推算
param-t_start_time = 开始升温时间
    .help = 训练进度达到该比例后开始升温。
param-t_end_time = 结束搜索时间
    .help = 训练进度达到该比例后权重固定，只有浮点层继续学习。
param-has_trained_epoch = 已训练轮数
    .help = 各项调度跳过这么多个 epoch，用于接着 init_from 继续训练。
param-enable_bn_calibration = BN 层校准
    .help = 每次验证前，用离散权重重新估计 BatchNorm 的统计量。
param-enable_act_quant = 激活量化
    .help = 将每个被量化层的输入和输出也量化到 8 bit。
param-act_quant_delay = 激活量化延迟
    .help = 训练多少步之后开始量化激活。
    .absent = 总步数的一半，至多 900
param-act_quant_bits = 激活位数
    .help = enable_act_quant 使用的位宽。
param-quant_dtype = SLB 数据类型
    .help = 依次为激活和权重，如 int8,int1。等价于 quant_method 取 slb 并设置相应的 quant_bits。

## 数据

param-data_path = 训练数据
    .help = 文件、含 train、valid、test 的目录或 zip，或 Hub 数据集。图像：每类一个子目录。
param-valid_path = 验证数据
    .help = 只用于评估、不参与训练的数据。
    .absent = 从训练数据中划分
param-valid_ratio = 验证集比例
    .help = 没有验证数据时按此比例划分，0 表示不划分。
param-train_split = 训练集名称
    .help = 数据目录或 zip 中用于训练的那一部分的名称。
param-valid_split = 验证集名称
    .help = 数据目录或 zip 中用于验证的那一部分的名称。
    .absent = valid、validation、val 或 dev
param-split = 最终评估集
    .help = 训练前后各评估一次的数据。
    .choice-train = 训练集
    .choice-val = 验证集
    .choice-test = 测试集（没有则用验证集）
    .choice-all = 全部数据
param-max_train_rows = 最大样本数
    .help = 只用数据的前若干行；图像则按随机种子抽取。
    .absent = 全部
param-image_size = 图像尺寸
    .help = 每张图片缩放并裁剪成的正方形边长（像素）。
    .absent = 沿用模型设置
param-augment = 数据增强
    .help = 对训练图片做随机变换。数字、文字等区分左右的数据不要翻转。
    .choice-crop-flip = 随机裁剪和翻转
    .choice-crop = 随机裁剪
    .choice-flip = 随机翻转
    .choice-none = 不增强
param-max_length = 最大长度
    .help = 单条样本的 token 上限，含提示词。
param-truncation = 超长样本处理
    .help = 样本超过最大长度时怎么处理。
    .choice-right = 截掉末尾
    .choice-left = 截掉开头
    .choice-drop = 整条丢弃
param-prompt_text_column = 问题列
    .help = 用户提问所在的列。
    .absent = 自动识别
param-text_column = 回复列 / 文本列
    .help = 回复或文本所在的列。指令微调中只填这一项时，可以是消息列表或整段文本。
    .absent = 自动识别
param-rejected_text_column = rejected 列
    .help = 较差的回复所在的列；较好的回复用 text_column 指定。
    .absent = 自动识别
param-target_column = 目标列
    .help = 要预测的类别、数值或文本所在的列。
    .absent = 自动识别
param-target_columns = 多个目标列
    .help = 要同时预测的多列，用逗号分隔。
    .absent = 自动识别
param-id_column = ID 列
    .help = 用于标识样本，不作为特征。
    .absent = 自动识别
param-tokens_column = 词列
    .help = 词的列表，或以空格分隔的文本。
    .absent = 自动识别
param-tags_column = 标签列
    .help = 每个词对应一个标签。
    .absent = 自动识别
param-question_column = 提问列
    .help = 问题所在的列；上下文用 text_column 指定。
    .absent = 自动识别
param-answer_column = 答案列
    .help = SQuAD 格式的答案，或上下文中的一段文本。
    .absent = 自动识别
param-sentence1_column = 句子 1 列
    .help = 锚点句、前提或查询。
    .absent = 自动识别
param-sentence2_column = 句子 2 列
    .help = 与句子 1 配对的句子。
    .absent = 自动识别
param-sentence3_column = 句子 3 列
    .help = 三元组中的负例。
    .absent = 自动识别
param-image_column = 图片列
    .help = 表格中图片文件名所在的列；Parquet 中也可以是图片本身。
    .absent = 自动识别
param-objects_column = 目标框列
    .help = 各目标的 bbox 和 category。
    .absent = 自动识别
param-num_workers = 预取线程数
    .help = 提前组批的线程数，不影响数据顺序。
param-shuffle = 打乱数据
    .help = 每个 epoch 重新打乱样本顺序。
param-drop_last = 丢弃最后一批
    .help = 每个 epoch 最后不足一批的样本不参与训练。
param-system_prompt = 系统提示词
    .help = 用于没有 system 消息的对话，并会写入结果的对话模板。
    .absent = 使用模型默认
param-chat_template = 对话模板
    .help = Jinja 模板，写法与 transformers 相同。
    .absent = 使用模型自带模板

## 微调

param-tuner = 微调方式
    .help = 全量微调训练全部权重，可用浮点或 slb。
    .choice-lora = LoRA
    .choice-full = 全参数
param-lora_rank = LoRA 秩
    .help = 秩越高，可学的内容越多，适配器也越大。
param-lora_alpha = LoRA 缩放系数
    .help = 适配器的输出会乘以 alpha / rank。
param-lora_dropout = LoRA dropout
    .help = 训练时适配器输入被随机置零的比例。
param-target_modules = 作用模块
    .help = 填 all-linear，或 q_proj, v_proj 这样的层名。
param-init_from = 从已有结果继续
    .help = 之前的输出目录或 PEFT 适配器；在服务上也可以填任务编号。
    .absent = 从基座模型开始
param-use_rslora = rsLoRA
    .help = 缩放系数改为 alpha / √rank，适合较高的秩。
param-use_dora = DoRA
    .help = 额外学习权重每一行的模长。速度较慢，低秩时效果往往更好。

## 训练

param-epochs = 训练轮数
    .help = 完整遍历训练数据的次数。
param-max_steps = 训练步数
    .help = 填写后按步数训练，不再看训练轮数。
    .absent = 由训练轮数决定
param-train_batch_size = 批大小
    .help = 每批的样本数。批太大时会在内部自动拆分，结果不变。
param-gradient_accumulate_step = 梯度累积步数
    .help = 累积多少批再更新一次参数。
param-learning_rate = 学习率
    .help = 学习率调度的峰值。
param-lr_scheduler = 学习率调度
    .help = 预热结束后学习率如何变化。
    .choice-cosine = 余弦衰减
    .choice-linear = 线性衰减
    .choice-constant = 保持不变
param-warmup_ratio = 预热比例
    .help = 学习率预热占总步数的比例。
param-optimizer = 优化器
    .help = 8 bit AdamW 的优化器状态只占四分之一的显存。
    .choice-adamw = AdamW
    .choice-adamw-8bit = 8 bit AdamW
    .choice-sgd = SGD
param-momentum = 动量
    .help = SGD 每步保留上一步速度的比例。
param-weight_decay = 权重衰减
    .help = 让参与训练的权重矩阵向零收缩。
param-max_grad_norm = 梯度裁剪
    .help = 梯度范数的上限，小于等于 0 表示不裁剪。
param-gradient_checkpointing = 梯度检查点（重计算）
    .help = 多做一次前向计算，省下大部分激活显存。
    .choice-auto = 显存紧张时开启
    .choice-on = 开启
    .choice-off = 关闭
param-dpo_beta = Beta
    .help = DPO 中控制模型偏离参考模型的程度，越大越保守；ORPO 中是偏好项相对于似然项的权重。
param-trainer = 目标类型
    .help = 句向量任务：样本的形式；表格任务：分类或回归。
    .absent = 自动识别
param-early_stopping_patience = 早停耐心值
    .help = 验证 loss 连续这么多次没有下降就停止，并保留最优权重。
    .absent = 不早停

## 设备

param-device = 设备
    .help = auto、cpu、cuda 或 cuda:N。auto 使用第一张空闲的 GPU，没有 GPU 时使用 CPU。
param-use_cpu = 使用 CPU
    .help = 等同于 device=cpu。
param-num_processes = 进程数
    .help = 数据并行：每个进程占一张 GPU 或一个 CPU 槽位，各持有完整的模型。
param-split_batches = 拆分批次
    .help = 各进程均分一个 train_batch_size 大小的批次；不勾选则每个进程各取这么多。
param-mixed_precision = 混合精度
    .help = 矩阵乘法用 16 位，训练参数仍为 32 位。“自动”选用设备上最快的精度：较新的 GPU 用 bf16，较旧的用 fp16，CPU 用 float32。
    .choice-auto = 自动
    .choice-no = 关闭
param-init_scale = 初始 loss 缩放系数
    .help = loss 先乘以该系数，避免小梯度在 fp16 下溢。
param-growth_factor = 缩放增长倍数
    .help = 持续未溢出时，缩放系数乘以该值。
param-backoff_factor = 缩放回退倍数
    .help = 梯度溢出时跳过该步，缩放系数乘以该值。
param-growth_interval = 缩放增长间隔
    .help = 连续多少步未溢出后增大缩放系数。

## EMA

param-ema = 启用 EMA
    .help = 评估和导出时使用训练权重的滑动平均。
param-ema_decay = 衰减率
    .help = 旧平均值所占比例的上限，实际值从小逐渐升到该值。
param-ema_update_after_step = 起始步数
    .help = 在此之前，平均值只是当前权重的副本。
param-ema_update_every = 更新间隔
    .help = 每隔多少步更新一次平均值。

## 评估

param-valid_batch_size = 验证批大小
    .help = 评估时每批最多的样本数。
    .absent = 与训练相同
param-total_samples = 评估样本上限
    .help = 每次评估最多使用的样本数。
param-num_samples = 展示样例数
    .help = 对一条验证提示生成的回答数，或展示预测结果的图片数；0 为不展示。
param-max_new_tokens = 最大生成长度
    .help = 每条回答最多生成的 token 数。

## 日志

param-log_step = 日志间隔
    .help = 每隔多少步记录一次 loss。
param-eval_step = 评估间隔
    .help = 每隔多少步评估一次。
    .absent = 每个 epoch
param-save_step = 保存间隔
    .help = 每隔多少步保存一次检查点。
    .absent = 每个 epoch，且至少每十分钟
param-save_total_limit = 检查点保留数
    .help = 超出数量的旧检查点会被删除。
param-tensorboard = TensorBoard
    .help = 把事件文件写到输出目录的 tensorboard/ 下。
param-use_wandb = Weights & Biases
    .help = 上传参数和指标，密钥取自环境变量 WANDB_API_KEY。
param-project_name = W&B 项目
    .help = 本次训练记录到哪个项目。
param-entity = W&B 团队
    .help = 项目所属的用户或团队。
    .absent = 密钥的默认团队

## 分词器

param-tokenizer = 分词器
    .help = Hub ID，或包含 tokenizer.json 的目录。
    .absent = 使用模型自带的
param-tokenizer_revision = 分词器版本
    .help = 分支、标签或 commit，与模型版本相互独立。
    .absent = 同模型版本，或 main
param-tokenizer_pool_size = 分词线程数
    .help = 0 表示不另开线程，分词结果都一样。
param-max_input_length = 输入长度上限
    .help = 样本的 token 数超过该值就报错，而不是截断。
    .absent = 不限制
param-tokenizer_mode = 分词器模式
    .help = 不支持 slow，因为那需要运行 Python 代码。
param-trust_remote_code = 信任远程代码
    .help = 不能设为 true：Nibble 从不运行模型仓库里的代码。

param-tags = 标签
    .help = 便于查找任务，多个标签用逗号或空格分隔。
    .absent = 选填
param-notes = 备注
    .help = 团队成员均可见，之后可以修改。
    .absent = 选填
param-webhook_url = Webhook 地址
    .help = 任务结束时向该地址发送 POST 请求，地址须在管理员的白名单内。
    .absent = 选填
param-max_leaves = 每棵树的叶子数
    .help = 叶子数的上限。越大拟合越细，也越容易过拟合。
param-min_leaf_weight = 叶子的最小权重
    .help = 回归时即样本数；分类时每个样本的权重至多 0.25，预测得越准权重越小。
param-train_vision = 训练视觉编码器
    .help = 关闭时只训练语言模型，每张图片只需编码一次。
