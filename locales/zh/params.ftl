# 每个参数有名称和 .help；.absent 说明留空的含义；.choice-取值 是选项的名称。

## 分组

group-job = 常规设置
group-quantization = 量化参数设置
group-data = 数据设置
group-tuning = 微调设置
group-training = 训练参数
group-device = 设备与精度
group-evaluation = 评估与采样
group-logging = 日志与检查点

## 任务

param-name = 任务名称
    .help = 显示在任务列表中。
    .absent = 选填
param-task = 任务类型
    .help = 希望模型学什么。
    .choice-llm-sft = 指令微调（SFT）
param-model = 模型
    .help = Hub 模型 ID 或本地目录，支持 Llama、Mistral、Qwen2、Qwen3 架构。
param-model_revision = 模型版本
    .help = Hub 上的分支、标签或 commit。
    .absent = main
param-seed = 随机种子
    .help = 决定数据顺序、适配器初始化、dropout 和采样。

## 量化

param-quant_bits = 量化bit数
    .help = 每个冻结权重占用的位数。越低越省显存，精度损失也越大。
    .choice-0 = 不量化
    .choice-1 = 1 bit
    .choice-2 = 2 bit
    .choice-3 = 3 bit
    .choice-4 = 4 bit
    .choice-8 = 8 bit
param-quant_method = 量化方式
    .help = 只指定 bit 数时默认用 bnb，即 bitsandbytes / QLoRA 的格式。
    .choice-bnb = bnb（bitsandbytes）
param-bnb_4bit_compute_dtype = 计算精度
    .help = 4 bit 权重反量化后参与计算的精度。
    .absent = 自动（设备上最快的）
param-bnb_4bit_quant_type = 量化类型
    .help = NF4 适合正态分布的权重，损失通常比 FP4 小。
    .choice-nf4 = NF4
    .choice-fp4 = FP4
param-bnb_4bit_use_double_quant = 双重量化
    .help = 对量化常数再做一次量化，每个权重再省 0.37 bit。

## 数据

param-data_path = 训练数据
    .help = JSON、JSONL 或 CSV 文件，支持 Alpaca、ShareGPT、messages 和问答两列格式。
param-valid_path = 验证数据
    .help = 只用于评估、不参与训练的数据。
    .absent = 从训练数据中划分
param-valid_ratio = 验证集比例
    .help = 没有验证数据时按此比例划分，0 表示不划分。
param-max_train_rows = 最大样本数
    .help = 只取训练数据的前若干条。
    .absent = 全部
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
param-text_column = 回复列
    .help = 回复所在的列；只填这一项时，可以是消息列表或整段文本。
    .absent = 自动识别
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

param-lora_rank = LoRA 秩
    .help = 秩越高，可学的内容越多，适配器也越大。
param-lora_alpha = LoRA 缩放系数
    .help = 适配器的输出会乘以 alpha / rank。
param-lora_dropout = LoRA dropout
    .help = 训练时适配器输入被随机置零的比例。
param-target_modules = 作用模块
    .help = 填 all-linear，或 q_proj, v_proj 这样的层名。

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
param-weight_decay = 权重衰减
    .help = 让参与训练的权重矩阵向零收缩。
param-max_grad_norm = 梯度裁剪
    .help = 梯度范数的上限，小于等于 0 表示不裁剪。

## 设备

param-device = 设备
    .help = auto、cpu、cuda 或 cuda:N。auto 表示有 GPU 就用 GPU。
param-use_cpu = 使用 CPU
    .help = 等同于 device=cpu。

## 评估

param-valid_batch_size = 验证批大小
    .help = 评估时每批最多的样本数。
    .absent = 与训练相同
param-total_samples = 评估样本上限
    .help = 每次评估最多使用的样本数。
param-num_samples = 采样条数
    .help = 训练前后对同一条验证问题生成几条回答，0 表示不生成。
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
