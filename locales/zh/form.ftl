## 参数和取值的称呼。FIELD、CHOICE 和 SETTING 在页面上给出标签，在其他地方给出参数名。

field = { FIELD($name) }
choice = { CHOICE($name, $value) }
setting = { SETTING($name, $value) }
setting-change = { FIELD($name) }：{ CHOICE($name, $old) } → { CHOICE($name, $new) }
either = { $first } / { $second }
condition-is = { FIELD($name) }为 { $values }
condition-is-not = { FIELD($name) }不是 { $values }
list-separator = ，
value-on = 开
value-off = 关
range-at-least = 不小于 { $limit }
range-above = 大于 { $limit }
range-at-most = 不大于 { $limit }
range-below = 小于 { $limit }
range-both = { $low } 且{ $high }

## 任务表单

form-rule = 灰色的是默认值，会随任务类型和模型变化。你填写的值带有圆点标记，在清空之前保持不变。
form-default = 默认：{ $value }
form-default-none = 默认
form-cleared = 原来的值不适用于新的选择，已恢复为默认值：{ $fields }。
estimate-blocked = 暂时无法估算该任务。
quant-too-few-bits = 该方法不经校准直接取整权重，文本模型量化到 { $bits } bit 后效果会严重下降。请使用 4 bit 或更高位宽；语言模型若要降到 2 或 3 bit，请使用 qat。
preset-applied = 已应用预设“{ $name }”。
preset-replaces = 预设“{ $name }”会替换你已填写的这些值。{ $settings }。
preset-replace = 替换我填写的值
preset-fill = 保留我填写的值，只填充其余项
sweep-oversized = 有 { $count } 个任务所需的内存（显存）很可能超过可用的 { $device }，因此尚未提交任何任务。{ $jobs }。
sweep-oversized-job = { $settings }（约 { $peak }）
sweep-skip-oversized = 只提交放得下的任务
sweep-queue-oversized = 仍然全部提交
form-import-lacks = 导入的任务没有指定{ FIELD($name) }。请填写，或确认所显示的默认值。
