# 关于行内容的错误和警告。每条先说原因，再说解决办法。

## 不会进入模型的内容

omitted-in-rows = { $names }（{ $count } 条，首次出现在 { $path } 第 { $line } 行）
omitted-joined = { $first }；{ $second }
omitted-keys = 列中的这些键会被忽略：{ $names }。如果需要训练，请把其文本移到会被读取的键中，例如 content。
omitted-trailing-turns = 对话中最后一条回复之后的消息不参与训练：{ $names }。请补上缺少的回复，或删除这些消息。
omitted-list-items = 这些列表中有部分文本不参与训练：{ $names }。每条样本最多使用 { $limit } 个负例；正例在句向量任务中只用第一个，在重排序任务中最多用 { $limit } 个。请把其余文本拆成单独的样本。
omitted-null-padding = 部分工具的参数为 null，这常见于从 Parquet 导出的数据，因此这些样本的工具和工具调用中的 null 已被去掉：{ $names }。如需保留值为 null 的实参，请修正工具的参数定义。
preference-prompt-inferred = 数据没有提示词，因此把 chosen 和 rejected 的公共前缀当作提示词：{ $names }。如果不对，请添加提示词列。
preference-prompt-missing = 数据没有提示词，两条回复将被直接比较：{ $names }。请在数据中添加提示词，或用{ FIELD("prompt_text_column") }指定它所在的列。

## 类别

classes-spelt-alike = 这些类别只有大小写或空格等分隔方式不同，但会被当作不同的类别：{ $classes }。如果含义相同，请统一写法。
classes-combined = “{ $class }”被当作一个类别，但其中的一部分本身也是类别。如果这类单元格包含多个标签，请写成列表，或把{ FIELD("trainer") }设为{ CHOICE("trainer", "multi_label") }。
classes-as-many-as-rows = { $rows } 个标签中有 { $classes } 个类别，多数类别只有一条样本。请检查{ FIELD("target_column") }是否选对。如果该列是答案或其他自由文本，请选择{ CHOICE("task", "llm-sft") }任务。
labels-read-as-class = 这些列表各自被当作一个类别名：{ $names }。如果一条样本有多个标签，请使用{ CHOICE("task", "text-classification") }任务，并把{ FIELD("trainer") }设为{ CHOICE("trainer", "multi_label") }。
labels-multi-hot = { $column } 被当作 { $count } 个标签的 multi-hot 向量，标签按位置从 0 开始命名。如需自定义名称，请改为列出每条样本的标签名。
labels-none = 训练样本都没有标签，模型无从学习。请检查{ FIELD("target_column") }是否选对。
trainer-ignored = 当前任务不支持把{ FIELD("trainer") }设为{ CHOICE("trainer", $value) }，已忽略。请改用{ CHOICE("trainer", "classification") }或{ CHOICE("trainer", "multi_label") }，或者留空。
label-scores-title = 各标签的指标
label-scores-help = 这里列出最常见的标签，最多 30 个。概率高于 50% 的标签即为预测结果。
label-scores-label = 标签
label-scores-rows = 样本数

## 行

row-no-trained-reply = 所有回复都被标记为不参与训练（loss 或 train 为 false，或 weight 为 0）。请去掉某个标记，或删除这条样本。
row-no-question = 对话中没有用户消息，请补上或删除这条样本。
row-no-image = 这条样本没有图片。请添加图片，或删除这条样本。
row-several-images = 这条样本有 { $count } 张图片，但只允许一张。请只保留一张，或每张图片单独作为一条样本。
row-image-marks = 文本中有 { $marks } 个图片占位符，但图片有 { $images } 张。请为每张图片写一个 <image> 或一个图片内容块，或者都不写。
row-image-index = 某个图片内容块的 index 为 { $index }，但列出的图片有 { $images } 张。请填从 0 开始的整数，或去掉 index。
row-image-token = 文本中含有 { $token }，它是该模型留给图片内容的 token。请删除它，并用 <image> 标出图片的位置。
row-image-misplaced = 回复或系统提示词中含有图片或 <image>。请把它移到用户消息中。
row-images-too-long = 这条样本有 { $length } 个 token，其中 { $images } 个属于图片，而{ FIELD("max_length") }为 { $limit }。请调小{ FIELD("image_size") }，或固定{ FIELD("image_size") }并调大{ FIELD("max_length") }。
image-too-narrow = { $name } 的长边超过短边的 { $limit } 倍，该模型不接受这样的图片。请裁剪或填充该图片。
question-too-many-images = 一次对话最多只能有 { $limit } 张图片，请减少图片。
row-image-in-chat = { $field } 含有图片，当前任务无法读取。请选择{ CHOICE("task", "vlm") }任务，或删除图片。
row-labels-blank = { $field } 为空。请填写；如果该文本没有标签，请写 []。
row-not-multi-hot = { $field } 应与其他样本一样，是由 { $count } 个 0 或 1 组成的列表。请改正，或删除这条样本。
