# Errors and warnings about data. Each names the cause, then the remedy.

## Files and columns

data-missing = Cannot find { $path }. Give a path on the machine that runs Nibble or a dataset ID such as owner/name, or upload a file.
data-not-a-file = { $path } is neither a file nor a folder. Save the data to a file and give that.
data-no-such-part = { $path } has no file for the split “{ $name }”. It has: { $files }. Set { FIELD("train_split") } or { FIELD("valid_split") } to an existing split, or give the file itself.
data-part-ambiguous = Several files could be the split “{ $name }”: { $files }. Add the one that you mean, or its folder, to the path; in a zip, keep only one.
data-test-unscored = No test split is evaluated. { $reason }
data-not-text = { $path } is a binary file, and not Parquet, Arrow, xlsx or zip. Save it as JSONL or CSV in UTF-8.
data-encoding = Encoding
data-read-failed = Reading the data failed ({ $detail }). Check the file and its disk.
data-empty = { $path } has no rows. Add some, or choose another file.
data-at-line = Line { $line }: { $reason }
data-cut-off = The file ends before its brackets close. Copy it again, or close them.
data-open-quote = A quotation mark is not closed. Close it; in JSON, write a line break inside a text as \n.
data-stray-quote = A cell opens with a quotation mark that does not close at the end of the cell, so the rows after it cannot be told apart. Wrap the whole cell in quotation marks and double those inside it.
data-column-twice = The column “{ $column }” appears twice. Rename one of them.
data-no-such-column = There is no column “{ $column }”. The file has: { $columns }.
data-columns-unclear = Cannot tell which columns this task should read. The file has: { $columns }. Select them in { $params }, or choose another task.
data-columns-guessed = The column names are unfamiliar, so this is a guess: { $choices }. If it is wrong, choose the columns yourself. If those are not column names, add a header row.
data-columns-unused = These columns are not trained on: { $columns }. To train on one, select it in a column setting or merge it into a column that is used.
data-none-usable = No row of { $path } can be trained on ({ $count } skipped). { $first }
data-rows-skipped =
    { $count ->
        [one] 1 row of { $path } is skipped:
       *[other] { $count } rows of { $path } are skipped, among them:
    }
data-rows-truncated =
    { $count ->
        [one] 1 row of { $path } is
       *[other] { $count } rows of { $path } are
    } truncated to { $limit } tokens. Raise { FIELD("max_length") } to keep everything.
data-drop-last-leaves-none = A step takes { $batch } rows and there are only { $rows }, so { FIELD("drop_last") } would leave none. Turn it off, or lower { FIELD("train_batch_size") }.
sample-other-task = That built-in sample is for another task. For this task, use { $sample }.
data-in-file = In { $path }: { $reason }
data-no-files = { $path } contains no CSV, TSV, JSON, JSONL, Parquet, Arrow, xlsx, text or CoNLL file. If it contains images, choose an image task; if it contains a zip, give the zip itself.
data-files-joined = No file is named after a split, so all { $count } are read as one: { $files }. To use fewer, give a file or a folder.
data-files-unread = Training reads { $read }, and not: { $files }. To train on those too, number them as shards, such as train-1 and train-2, or move them all into a folder named train.
data-likely-skipped = Only a random sample of the rows was tokenized. Judging by it, about { $count } more are skipped for the same reasons.
data-partly-read = Only { $read } of the { $count } files of { $path } have been downloaded and read. Training reads them all, and counts the rows exactly.
data-damaged = { $path } is damaged, or is saved in a way that Nibble does not read ({ $detail }). Save it again, or as CSV or JSONL.
data-zip-damaged = { $path } is not a complete zip or xlsx file ({ $detail }). Create or copy it again, with no password.
data-zip-escapes = { $path } has an entry that points outside it ({ $entry }). Make the zip again from inside the data's folder.
data-old-excel = { $path } is an old or password-protected Excel file. Save it as xlsx with no password, or as CSV.
data-other-sheets = Only the sheet “{ $sheet }” is read, and not: { $others }. To read another, move it to the front.
data-files-unsupported = These files are not read: { $files }. If they contain data, save them as CSV, JSONL or Parquet, like the files that are read.
data-shards-missing = The name { $path } indicates { $count } shards, but the number found is { $found }. Copy the others too, if you want all rows.
data-card-unread = The configs in README.md are ignored, so the file names decide the splits. { $reason }
data-card-malformed = They are not valid ({ $detail }). Correct them, and check that no test file is trained on.
data-card-no-files = None of the data files that they list exists. Correct their data_files.
data-card-configs = README.md lists several configs. “{ $config }” is read, and not: { $others }. To read another, set { FIELD("train_split") } to CONFIG:SPLIT, such as { $other }:train.
data-card-empty-split = README.md lists the split “{ $name }”, but no data file matches its path. Add the files, or correct the path.
data-card-only-split = README.md lists these files as the split “{ $name }”. It is the only split, so it is the one that is read.
data-card-no-such-split = { $path } has no file for the split “{ $name }”. Its README.md lists these splits: { $splits }. Enter one in { FIELD("train_split") } or { FIELD("valid_split") }.
data-card-ambiguous = Several splits in README.md could be “{ $name }”: { $splits }. Enter one in { FIELD("train_split") } or { FIELD("valid_split") }.
data-card-files-unread = README.md decides which files are trained on, and these are not: { $files }. To train on them, add them to its data_files, or enter their split in { FIELD("train_split") }.
data-above-header = Line { $line } is used as the header, and the text above it is not read: { $text }. If that is data, move the header to the top.
data-unnamed-column = The first column has no name, so it is not read, although it holds “{ $value }”. To use it, give it a name.
data-key-twice = The key “{ $key }” appears twice, and only its last value is read. Rename or remove one, wherever that happens.
data-beside-rows = These keys are outside the list of rows, and are not read: { $keys }. If the rows need them, add them to each row.
data-conll-middle = Only the first field (the word) and the last field (the tag) of each line are read. Those between, such as “{ $value }”, are ignored. To train on another tag, put it last.
data-coco-crowds = Annotations marked iscrowd do not outline a single object, and are skipped: { $count }.
data-coco-orphans = Annotations whose image_id is not in the list of images are skipped: { $count }. Add their images, or correct the IDs.
data-number-format = Nibble cannot show the number format “{ $code }” as Excel does, so such cells are read as their values, such as { $value }. To train on what Excel shows, save the sheet as CSV.
data-null-arguments = The null arguments of tool calls are removed, because this format pads each call with a null for every argument that only other calls have. To keep a null argument, store the arguments as JSON text.
data-type-unread = Values of the Arrow type { $name } are read as empty. Cast that column to text or to numbers.
data-inner-total = “{ $label }” looks like a total of other rows, but the table continues after it, so it is read like any row. If it is a total, remove it and those like it.
data-unit = “{ $column }” is read as numbers in { $unit }: “{ $value }” is { $number }. If that is wrong, write the column as plain numbers.
data-numbers-as-categories = “{ $column }” looks numeric, but is read as categories because of values such as “{ $value }”. If it is a quantity, write it as plain numbers, all in one unit.
data-quote-or-limit = { $limit } The real cause may be an unclosed quotation mark on that line.
data-column-taken = The column “{ $column }” is selected in two settings. Choose another column for one of them.
data-unpaired-preference = This is unpaired preference data: each reply is marked true or false, and this task would learn the bad ones too. Choose the task { CHOICE("task", "llm-kto") }, or keep only the true rows and drop that column.
data-rows-shared = Training rows that also occur in the validation data: { $count }. This leakage inflates the metrics; remove them from one side.
data-many-classes = There are more than { $limit } classes, and only the first are counted. Check that { FIELD("target_column") } is correct.
data-classes-unseen = The validation data has classes that the training data lacks: { $classes }. Correct them, or add training rows for them.
data-one-class = Every row has the same class, so there is nothing to tell apart. Check that { FIELD("target_column") } is correct.

## Images

images-none = { $path } contains no PNG, JPEG, WebP or BMP image. Give a folder or a zip with one folder of images per class.
images-one-class = { $path } has fewer than two class folders. Put each class's images in a folder named after it, such as cat/ and dog/.
images-nested = The classes are taken to be { $classes }, but “{ $class }” contains only subfolders. If those are the classes, set { FIELD("data_path") } to their parent folder.
images-unlabelled = { $path } has no folder named after a training class, so it is not evaluated. To classify its images, use “nibble predict”.
images-no-such-part = { $path } has no split “{ $name }”. Its folders are: { $folders }. Choose one that contains class folders, or leave the split empty.
images-none-usable = No image of { $path } can be used ({ $count } skipped). { $first }
images-skipped =
    { $count ->
        [one] 1 image of { $path } is skipped:
       *[other] { $count } images of { $path } are skipped, among them:
    }
image-unreadable = { $name } is damaged, or is not PNG, JPEG, WebP or BMP ({ $detail }). Save it again, or remove it.
image-no-class = { $name } is not in a class folder. Move it into one, or remove it.
image-class-unknown = { $name } has the class “{ $class }”, which no training image has. Correct its class, or add training images for it.
images-one-label = { $path } has fewer than two classes. Check that { FIELD("target_column") } is correct.
images-trusted = To save time, { $count } images are counted without being opened. “nibble data inspect” opens them all.

## Rows

row-not-object = This is not a JSON object. Make each row an object with named fields.
row-not-utf8 = This row is not valid UTF-8. Save the whole file as UTF-8.
row-after-rows = The content after the list of rows is not read. If it has more rows, move them to a separate file.
row-weight-zero = { $field } has weight 0, and Nibble trains on every reply of a chat. Remove that reply or its weight.
row-cut-off = This row is cut off. Complete it or remove it.
row-bad-json = This is not valid JSON ({ $detail }, at line { $line }). Correct it or remove it.
row-too-many-cells = This row has more cells than the header has columns ({ $expected }). Give each column a name; in CSV, put quotation marks around a cell that contains the separator.
row-field-missing = { $field } is missing. Add it or remove the row.
row-field-not-text = { $field } must be text, but is { $value }. Write it as a string.
row-field-not-list = { $field } must be a list, but is { $value }. Write it as a JSON array.
row-bad-history = Each entry of history must be a pair [question, reply], but one is { $value }.
row-bad-message = { $field } is not a message. Give it role and content, or from and value.
row-bad-role = { $field } is “{ $value }”. Use one of: { $allowed }.
row-bad-tool-call = The tool call in { $field } has no name. Write it as a JSON object with name and arguments.
row-no-reply = There is no reply to train on. Fill it in or remove the row.
row-too-long = This row has { $length } tokens and { FIELD("max_length") } is { $limit }. Raise { FIELD("max_length") }, or change { FIELD("truncation") }.
row-over-input-length = This row has { $length } tokens and { FIELD("max_input_length") } is { $limit }. Shorten the row, or raise the limit.
row-reply-cut = This row has { $length } tokens, and truncating it to { FIELD("max_length") } ({ $limit }) removes its whole reply. Raise { FIELD("max_length") }, or change { FIELD("truncation") }.
row-token-unknown = Token { $id } is outside the model's vocabulary. Use the tokenizer that belongs to the model.
row-field-empty = { $field } is empty. Fill it in or remove the row.
row-spreadsheet-error = { $field } is the formula error { $value }. Correct the formula or remove the row.
row-not-number = { $field } must be a number, but is “{ $value }”. Correct it or remove the row.
row-number-ambiguous = { $field } is “{ $value }”, which could be { $one } or { $other }, and the other numbers do not show which. Write it with a decimal point and no thousands separator.
row-total = The last row, “{ $label }”, is a total of the others. If it is an ordinary row, move it up.
row-other-unit = { $field } is “{ $value }”, but its column is in { $unit }. Convert it or remove the row.
row-no-tag = Line { $line }, “{ $value }”, is not a word with a tag. Write both, with a tab or a space between them.
row-tags-differ = There are { $words } words but { $tags } tags. Give each word one tag.
row-answer-elsewhere = The answer “{ $answer }” does not occur in the context, or not at its answer_start, counted in characters. Correct one of them.
row-bad-objects = { $field } must have bbox, a list of [x, y, width, height], and category, a list of the same length. Correct it or remove the row.
row-image-missing = The image “{ $name }” is not in this table's folder or its subfolders. Put it there, or correct its name.
row-same-replies = The chosen and the rejected reply are the same, so there is nothing to prefer. Change one or remove the row.

## Limits

limit-upload = The file is larger than { $limit }. Copy it to the server and give its path, or raise --max-upload-size.
limit-unpacked = { $path } unpacks to more than { $limit }. Split it, or raise --max-unpacked-size.
limit-expansion = { $path } repeats its values so often that it expands to more than { $limit }, over a thousand times its size. If that is intended, save it as JSONL or CSV.
limit-entries = { $path } contains more than { $limit } files. Give a smaller folder or zip, or raise --max-entries.
limit-row-size = This row is larger than { $limit }. Split it, or raise --max-row-size.
limit-nesting = Lists and objects nest more than { $limit } deep. Flatten them, or raise --max-nesting.
limit-pixels = { $name } has more than { $limit } pixels. Scale it down, or raise --max-image-pixels.
source-option-unknown = “{ $name }” is not a dataset option. After the #, give a number of rows, max_rows, train_split, valid_split, hub or a parameter that ends in _column, joined by &.
mixture-needs-text = The task { CHOICE("task", $task) } takes one dataset, with no options after a #. Merge the data into one dataset.
data-placeholder-unfilled = { $path } has the placeholder { $mark }. Set { FIELD($name) } to fill it in.
data-test-partial = The test split of { $path } is not evaluated, since not every dataset has one. Evaluate it separately after training.
form-add-source = Add a dataset
form-add-identity = Add identity data
form-add-identity-help = Adds built-in Chinese and English rows that teach the model its name (self-cognition). Also set { FIELD("model_name") } and { FIELD("model_author") }.
preview-source = · { $rows } rows for training
preview-validation-set = · { $rows } rows for validation
preview-taken-rows = Rows used
