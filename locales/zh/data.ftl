# 与数据有关的错误和警告：先说原因，再给办法。

## 文件与列

data-missing = 找不到 { $path }。请填写 Nibble 所在机器上的路径、形如 owner/name 的数据集 ID，或在页面上传文件。
data-not-a-file = { $path } 既不是文件也不是目录。请先把数据保存为文件。
data-no-such-part = { $path } 中没有划分“{ $name }”对应的文件。现有文件：{ $files }。请在{ FIELD("train_split") }或{ FIELD("valid_split") }中填写已有的划分，或直接填文件路径。
data-part-ambiguous = 有多个文件都可能是划分“{ $name }”：{ $files }。请在路径后加上要用的文件或其目录；如果是 zip，请只保留一个。
data-test-unscored = 不会评估测试集。{ $reason }
data-not-text = { $path } 是二进制文件，且不是 Parquet、Arrow、xlsx 或 zip。请另存为 UTF-8 的 JSONL 或 CSV。
data-encoding = 文件编码
data-read-failed = 读取数据失败（{ $detail }），请检查文件和磁盘。
data-empty = { $path } 里没有数据，请补充内容或换一个文件。
data-at-line = 第 { $line } 行：{ $reason }
data-cut-off = 括号还没闭合，文件就结束了。请重新拷贝文件，或补全括号。
data-open-quote = 引号没有闭合，请补上；JSON 字符串里的换行要写成 \n。
data-stray-quote = 有个单元格以引号开头，却没有在单元格末尾闭合，导致后面的行无法区分。请用引号把整个单元格括起来，里面的引号写成两个。
data-column-twice = 列名“{ $column }”重复了，请给其中一列改名。
data-no-such-column = 没有“{ $column }”这一列。文件中的列：{ $columns }。
data-columns-unclear = 无法判断该任务要读哪些列。文件中的列：{ $columns }。请用 { $params } 指定，或换一种任务类型。
data-columns-guessed = 列名不是常见格式，以下为推测结果：{ $choices }。如果不对，请手动选择列；如果这些不是列名，请补上表头。
data-columns-unused = 这些列不会参与训练：{ $columns }。如果需要，请手动选择该列，或把它并入已使用的列。
data-none-usable = { $path } 中没有可用于训练的样本（跳过了 { $count } 条）。{ $first }
data-rows-skipped = { $path } 中有 { $count } 条样本被跳过，其中：
data-rows-truncated = { $path } 中有 { $count } 条样本被截断到 { $limit } 个 token。如需完整保留，请调大{ FIELD("max_length") }。
data-drop-last-leaves-none = 每步需要 { $batch } 条样本，但总共只有 { $rows } 条，开启{ FIELD("drop_last") }后一条也不剩。请关闭它，或调小{ FIELD("train_batch_size") }。
sample-other-task = 该示例属于另一种任务。当前任务的示例是 { $sample }。
data-in-file = { $path }：{ $reason }
data-no-files = { $path } 中没有 CSV、TSV、JSON、JSONL、Parquet、Arrow、xlsx、文本或 CoNLL 文件。如果里面是图片，请选择图像任务；如果是 zip，请直接填它的路径。
data-files-joined = 没有文件以 train、valid 等命名，因此 { $count } 个文件被合并读取：{ $files }。如只需其中一部分，请指定文件或目录。
data-files-unread = 训练只读取 { $read }，未读取：{ $files }。如果也要用于训练，请按 train-1、train-2 这样编号，或把它们都放进名为 train 的目录。
data-likely-skipped = 只对随机抽取的部分样本做了分词。据此估计，还有约 { $count } 条会因同样的原因被跳过。
data-partly-read = { $path } 共 { $count } 个文件，目前只下载并读取了 { $read } 个。训练时会全部读取，并给出准确的样本数。
data-damaged = { $path } 已损坏，或采用了 Nibble 不支持的保存方式（{ $detail }）。请重新保存，或另存为 CSV、JSONL。
data-zip-damaged = { $path } 不是完整的 zip 或 xlsx 文件（{ $detail }）。请重新生成或拷贝，且不要加密。
data-zip-escapes = { $path } 中有指向压缩包之外的条目（{ $entry }）。请在数据所在目录内重新打包。
data-old-excel = { $path } 是旧版或加密的 Excel 文件。请另存为不加密的 xlsx，或 CSV。
data-other-sheets = 只读取了工作表“{ $sheet }”，未读取：{ $others }。如需读取其他工作表，请把它移到最前面。
data-files-unsupported = 未读取这些文件：{ $files }。如果其中有样本，请另存为 CSV、JSONL 或 Parquet，与已读取的文件保持一致。
data-shards-missing = 文件名 { $path } 表明共有 { $count } 个分片，但只找到 { $found } 个。如需全部样本，请补齐其余分片。
data-card-unread = README.md 中的 configs 已被忽略，改按文件名确定划分。{ $reason }
data-card-malformed = 其格式有误（{ $detail }）。请改正，并确认测试文件没有被用于训练。
data-card-no-files = 其中列出的数据文件都不存在，请改正 data_files。
data-card-configs = README.md 列出了多个 config，只读取了“{ $config }”，未读取：{ $others }。如需读取其他 config，请把{ FIELD("train_split") }写成“config 名:划分名”，如 { $other }:train。
data-card-empty-split = README.md 列出了划分“{ $name }”，但没有数据文件与其路径匹配。请补上文件或改正路径。
data-card-only-split = README.md 把这些文件列为划分“{ $name }”。由于没有其他划分，读取的就是它。
data-card-no-such-split = { $path } 中没有划分“{ $name }”对应的文件。其 README.md 列出的划分有：{ $splits }。请用{ FIELD("train_split") }或{ FIELD("valid_split") }指定。
data-card-ambiguous = README.md 中有多个划分都可能是“{ $name }”：{ $splits }。请用{ FIELD("train_split") }或{ FIELD("valid_split") }指定。
data-card-files-unread = 训练哪些文件由 README.md 决定，以下文件不参与训练：{ $files }。如需使用，请把它们加入其中的 data_files，或用{ FIELD("train_split") }指定它们所在的划分。
data-above-header = 第 { $line } 行被当作表头，其上方的内容未被读取：{ $text }。如果那是数据，请把表头移到最上面。
data-unnamed-column = 第一列没有列名，因此未被读取，但其中有内容“{ $value }”。如需使用，请给它加上列名。
data-key-twice = 键“{ $key }”出现了两次，只读取了最后一个值。请在所有重复之处改名或删除其中一个。
data-beside-rows = 这些键位于样本列表之外，未被读取：{ $keys }。如果样本需要它们，请写进每一条样本。
data-conll-middle = 每行只读取第一个字段（词）和最后一个字段（标签），不读取中间的字段，如“{ $value }”。如需训练其他标签，请把它放到最后。
data-coco-crowds = 有 { $count } 个标注带有 iscrowd，框出的不是单个目标，已被略过。
data-coco-orphans = 有 { $count } 个标注的 image_id 不在图片列表中，已被略过。请补上图片或改正编号。
data-number-format = Nibble 无法像 Excel 那样显示数字格式“{ $code }”，这类单元格按原始值读取，如 { $value }。如需按 Excel 显示的内容训练，请把工作表另存为 CSV。
data-null-arguments = 工具调用中值为 null 的实参已被去掉，因为这种格式会用 null 为每次调用补齐其他调用才有的实参。如需保留值为 null 的实参，请把 arguments 存为 JSON 文本。
data-type-unread = Arrow 类型为 { $name } 的值被当作空值。请把该列转换为文本或数字。
data-inner-total = “{ $label }”像是对其他行的汇总，但表格在它之后还有内容，因此按普通样本读取。如果确是汇总行，请把它和同类的行删除。
data-unit = “{ $column }”按以 { $unit } 为单位的数字读取：“{ $value }”即 { $number }。如果不对，请把该列写成纯数字。
data-numbers-as-categories = “{ $column }”看起来是数字，但因为有“{ $value }”这样的值，被当作类别读取。如果它是数量，请统一单位并写成纯数字。
data-quote-or-limit = { $limit }也可能只是这一行的引号没有闭合。
data-column-taken = “{ $column }”这一列被选了两次，请为其中一项另选一列。
data-unpaired-preference = 这是非成对偏好数据：每条回复标有 true 或 false，当前任务会把差的回复也学进去。请改用{ CHOICE("task", "llm-kto") }任务，或只保留 true 的样本并删掉该列。
data-rows-shared = 有 { $count } 条训练样本也出现在验证集中，会让评估结果虚高。请从其中一边删除。
data-many-classes = 类别超过 { $limit } 个，只统计了前面的部分。请确认{ FIELD("target_column") }是否选对。
data-classes-unseen = 验证集中有训练集没有的类别：{ $classes }。请改正，或补充相应的训练样本。
data-one-class = 所有样本都属于同一类，没有可区分的内容。请确认{ FIELD("target_column") }是否选对。

## 图片

images-none = { $path } 中没有 PNG、JPEG、WebP 或 BMP 图片。请提供图片目录或 zip，每个类别一个子目录。
images-one-class = { $path } 中的类别目录不足两个。请把每类图片放进以类名命名的目录，如 cat/ 和 dog/。
images-nested = 类别被识别为 { $classes }，但“{ $class }”里只有下一级目录。如果那些目录才是类别，请把{ FIELD("data_path") }指向它们的上一级。
images-unlabelled = { $path } 中没有与训练类别同名的目录，因此不参与评估。如需对这些图片分类，请用“nibble predict”。
images-no-such-part = { $path } 中没有划分“{ $name }”。现有目录：{ $folders }。请填写含类别目录的那一个，或留空。
images-none-usable = { $path } 中没有可用的图片（跳过 { $count } 张）。{ $first }
images-skipped = { $path } 中有 { $count } 张图片被跳过，例如：
image-unreadable = { $name } 已损坏，或不是 PNG、JPEG、WebP、BMP 格式（{ $detail }）。请重新保存或删除它。
image-no-class = { $name } 不在任何类别目录中。请移入类别目录或删除它。
image-class-unknown = { $name } 属于类别“{ $class }”，但训练图片中没有这一类。请改正它的类别，或在训练集中加入该类。
images-one-label = { $path } 中的类别不足两个。请确认{ FIELD("target_column") }是否选对。
images-trusted = 为了加快预览，有 { $count } 张图片只计数、未打开。“nibble data inspect”会逐张检查。

## 样本

row-not-object = 这不是 JSON 对象，每条样本都应是带字段名的对象。
row-not-utf8 = 这一行不是合法的 UTF-8，请把整个文件另存为 UTF-8。
row-after-rows = 样本列表之后的内容未被读取。如果其中还有样本，请单独存为一个文件。
row-weight-zero = { $field } 的 weight 为 0，但 Nibble 会训练对话中的每条回复。请删除该回复或它的 weight。
row-cut-off = 这一行不完整，请补全或删除。
row-bad-json = JSON 格式有误（第 { $line } 行：{ $detail }），请修正或删除。
row-too-many-cells = 这一行有单元格落在表头的 { $expected } 列之外。含分隔符的单元格请用引号括起来，或给该列加上列名。
row-field-missing = 缺少 { $field }，请补上或删除这条样本。
row-field-not-text = { $field } 应为文本，实际是 { $value }，请改成字符串。
row-field-not-list = { $field } 应为列表，实际是 { $value }，请改成 JSON 数组。
row-bad-history = history 的每一项都应是 [问题, 回复]，但有一项是 { $value }。
row-bad-message = { $field } 不是一条消息，需要包含 role 和 content，或 from 和 value。
row-bad-role = { $field } 的值是“{ $value }”，可选值：{ $allowed }。
row-bad-tool-call = { $field } 中的工具调用没有名称，请写成包含 name 和 arguments 的 JSON 对象。
row-no-reply = 没有可供训练的回复，请补上或删除这条样本。
row-too-long = 这条样本有 { $length } 个 token，超过了{ FIELD("max_length") }（{ $limit }）。请调大{ FIELD("max_length") }，或修改{ FIELD("truncation") }。
row-over-input-length = 这条样本有 { $length } 个 token，超过了{ FIELD("max_input_length") }（{ $limit }）。请缩短样本，或调大上限。
row-reply-cut = 这条样本有 { $length } 个 token，按{ FIELD("max_length") }（{ $limit }）截断后回复全部丢失。请调大{ FIELD("max_length") }，或修改{ FIELD("truncation") }。
row-token-unknown = token { $id } 超出了模型的词表，请使用与模型配套的分词器。
row-field-empty = { $field } 为空，请补上或删除这条样本。
row-spreadsheet-error = { $field } 是公式的错误值 { $value }。请修正公式或删除这一行。
row-not-number = { $field } 应为数字，实际是“{ $value }”。请改正或删除这条样本。
row-number-ambiguous = { $field } 的值“{ $value }”可能是 { $one }，也可能是 { $other }，从其他数字也看不出来。请用小数点书写，并去掉千位分隔符。
row-total = “{ $label }”这一行位于表格末尾，是对其他行的汇总。如果它是普通样本，请把它上移。
row-other-unit = { $field } 的值是“{ $value }”，但该列的单位是 { $unit }。请换算或删除这条样本。
row-no-tag = 第 { $line } 行“{ $value }”不是“词 + 标签”的形式。请两者都写上，中间用制表符或空格分隔。
row-tags-differ = 有 { $words } 个词，却有 { $tags } 个标签。每个词应对应一个标签。
row-answer-elsewhere = 答案“{ $answer }”不在上下文中，或与 answer_start（按字符计）对不上。请改正。
row-bad-objects = { $field } 应包含 bbox（由 [x, y, 宽, 高] 组成的列表）和等长的 category 列表。请改正或删除这条样本。
row-image-missing = 图片“{ $name }”不在该表格所在目录及其子目录中。请放到那里，或改正文件名。
row-same-replies = chosen 和 rejected 完全相同，没有偏好可学。请修改或删除这条样本。

## 上限

limit-upload = 文件超过 { $limit }。请直接拷贝到服务器再填写路径，或调大 --max-upload-size。
limit-unpacked = { $path } 解压后超过 { $limit }。请拆分，或调大 --max-unpacked-size。
limit-expansion = { $path } 中的值重复次数过多，展开后超过 { $limit }，是文件大小的一千倍以上。如果确实如此，请另存为 JSONL 或 CSV。
limit-entries = { $path } 中的文件超过 { $limit } 个。请换一个小些的目录或 zip，或调大 --max-entries。
limit-row-size = 这一行超过 { $limit }。请拆分，或调大 --max-row-size。
limit-nesting = 列表和对象的嵌套超过 { $limit } 层。请展平，或调大 --max-nesting。
limit-pixels = { $name } 超过 { $limit } 像素。请缩小，或调大 --max-image-pixels。
source-option-unknown = “{ $name }”不是数据集的选项。# 之后可以写条数、max_rows、train_split、valid_split、hub 或以 _column 结尾的参数，用 & 连接。
mixture-needs-text = { CHOICE("task", $task) }任务只接受一个数据集，且不能带 # 选项。请把数据合并成一份。
data-placeholder-unfilled = { $path } 中有占位符 { $mark }，请设置{ FIELD($name) }来替换它。
data-test-partial = 并非每个数据集都有测试集，因此不评估 { $path } 的测试集。可在训练后单独评估。
form-add-source = 添加数据集
form-add-identity = 添加自我认知数据
form-add-identity-help = 添加内置的中英文数据，教模型说出自己的名字。请同时填写{ FIELD("model_name") }和{ FIELD("model_author") }。
preview-source = · 训练数据，{ $rows } 条
preview-validation-set = · 验证集，{ $rows } 条
preview-taken-rows = 选用条数
