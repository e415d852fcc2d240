# Errors and warnings about what a row holds. Each names the cause, then the remedy.

## What does not reach the model

omitted-in-rows =
    { $count ->
        [one] { $names } (1 row, line { $line } of { $path })
       *[other] { $names } ({ $count } rows, first at line { $line } of { $path })
    }
omitted-joined = { $first }; { $second }
omitted-keys = These keys inside a column are ignored: { $names }. If one should be trained on, move its text into a key that is read, such as content.
omitted-trailing-turns = The turns after a chat's last reply are not trained on: { $names }. Add the missing reply, or remove those turns.
omitted-list-items = Some texts in these lists are not trained on: { $names }. A row uses up to { $limit } negatives. An embedding model trains on its first positive only, and a reranker on up to { $limit } positives. Put the others in separate rows.
omitted-null-padding = Some tools have null parameters, as data exported from Parquet does, so the nulls in those rows' tools and tool calls are removed: { $names }. To keep a null argument, correct the tool's parameters.
preference-prompt-inferred = There is no prompt, so the common prefix of the chosen and rejected texts is used as the prompt: { $names }. If that is wrong, add a prompt column.
preference-prompt-missing = There is no prompt, so the replies are compared without one: { $names }. Add a prompt column, or select it in { FIELD("prompt_text_column") }.

## Classes

classes-spelt-alike = These are separate classes, but differ only in case or spacing: { $classes }. If they mean the same, write them the same way.
classes-combined = “{ $class }” is read as one class, although part of it is also a class. If such cells hold several labels, write them as lists, or set { FIELD("trainer") } to { CHOICE("trainer", "multi_label") }.
classes-as-many-as-rows = There are { $classes } classes among { $rows } labels, so most classes have only one example. Check that { FIELD("target_column") } is correct. If it holds answers or other free text, choose the task { CHOICE("task", "llm-sft") }.
labels-read-as-class = Each of these lists is read as the name of one class: { $names }. For several labels per row, use the task { CHOICE("task", "text-classification") } with { FIELD("trainer") } set to { CHOICE("trainer", "multi_label") }.
labels-multi-hot = { $column } is read as multi-hot vectors of { $count } labels, which are named by their positions from 0. To name them yourself, list each row's label names instead.
labels-none = No training row has a label, so there is nothing to learn. Check that { FIELD("target_column") } is correct.
trainer-ignored = { FIELD("trainer") } is { CHOICE("trainer", $value) }, which this task does not support, so it is ignored. Use { CHOICE("trainer", "classification") } or { CHOICE("trainer", "multi_label") }, or leave it empty.
label-scores-title = Metrics by label
label-scores-help = These are the most frequent labels, up to 30. A label is predicted when its probability is above 50%.
label-scores-label = Label
label-scores-rows = Rows

## Rows

row-no-trained-reply = Every reply is excluded from training, because it has weight 0, or has loss or train set to false. Remove one of these flags, or the row.
row-no-question = The chat has no user message. Add one or remove the row.
row-no-image = This row has no image. Add one or remove the row.
row-several-images = This row has { $count } images, but only one is allowed. Keep one, or put each in its own row.
row-image-marks = The number of image placeholders in the text ({ $marks }) differs from the number of images ({ $images }). Use one <image> or image part per image, or none at all.
row-image-index = An image part has the index { $index }, and the number of listed images is { $images }. Use a zero-based index into that list, or omit the index.
row-image-token = The text contains { $token }, which this model reserves for image content. Remove it, and mark an image's position with <image>.
row-image-misplaced = A reply or a system prompt contains an image or <image>. Move it to a user message.
row-images-too-long = This row has { $length } tokens, { $images } of them for its images, and { FIELD("max_length") } is { $limit }. Set a smaller { FIELD("image_size") }, or keep { FIELD("image_size") } fixed and raise { FIELD("max_length") }.
image-too-narrow = One side of { $name } is over { $limit } times as long as the other, which this model does not support. Crop or pad the image.
question-too-many-images = A chat can have at most { $limit } images. Send fewer.
row-image-in-chat = { $field } contains an image, which this task cannot read. Choose the task { CHOICE("task", "vlm") }, or remove the image.
row-labels-blank = { $field } is empty. Fill it in, or write [] if the text has no label.
row-not-multi-hot = { $field } must be a list of { $count } zeros and ones, as in the other rows. Correct it or remove the row.
