## Naming a parameter or a value. FIELD, CHOICE and SETTING give labels on pages, and names elsewhere.

field = { FIELD($name) }
choice = { CHOICE($name, $value) }
setting = { SETTING($name, $value) }
setting-change = { FIELD($name) }: { CHOICE($name, $old) } → { CHOICE($name, $new) }
either = { $first } / { $second }
condition-is = { FIELD($name) } is { $values }
condition-is-not = { FIELD($name) } is not { $values }
list-separator = ,{" "}
value-on = On
value-off = Off
range-at-least = at least { $limit }
range-above = above { $limit }
range-at-most = at most { $limit }
range-below = below { $limit }
range-both = { $low } and { $high }

## The job form

form-rule = Grey values are defaults, which follow the task and the model. A value that you set gets a dot, and stays until you clear it.
form-default = Default: { $value }
form-default-none = Default
form-cleared = Reset to the default, because the earlier value does not suit your new choice: { $fields }.
estimate-blocked = The job cannot be estimated yet.
quant-too-few-bits = This method rounds the weights without calibration, and a { $bits }-bit text model loses most of its quality that way. Use 4 bits or more. To go down to 2 or 3 bits with a language model, use qat.
preset-applied = The preset “{ $name }” has been applied.
preset-replaces = The preset “{ $name }” would replace these values that you have set. { $settings }.
preset-replace = Replace my values
preset-fill = Keep my values and fill in the rest
sweep-oversized = Nothing was queued, because { $count } of the jobs would probably not fit in the { $device } available. { $jobs }.
sweep-oversized-job = { $settings } (about { $peak })
sweep-skip-oversized = Queue only the jobs that fit
sweep-queue-oversized = Queue all anyway
form-import-lacks = The imported job has no { FIELD($name) }. Enter one, or check the default that is shown.
