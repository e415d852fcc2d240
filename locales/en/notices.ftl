## What a page says about an action or a result

tradeoff-only-one = Only { $name } has a result to compare, so there is no advice. { $quality } { $score }.
tradeoff-without-result = These jobs have no final evaluation, so the advice does not cover them: { $jobs }. Resume any that are unfinished.
tradeoff-deleted = Jobs deleted from this sweep: { $count }. The advice covers only those that remain.
tradeoff-no-float = No unquantized job has a result here, so the tolerance is measured from the best quantized job, #{ $job }.
storage-job-confirm = Delete this job's exports and its checkpoints, except those marked to keep? Its result stays, and can be exported again.
storage-freed = The clean-up freed { $size }.
storage-freed-nothing = The clean-up freed no space.
storage-left = #{ $job } was skipped: { $reason }
job-delete-used-confirm = These jobs have used this job's result: { $jobs }. Without it, they cannot be trained again or compared with their starting model. Delete this job, with its checkpoints and its result?
datasets-delete-used-confirm = These jobs have used this file: { $jobs }. Their results stay, but they cannot be trained again or evaluated on it. Delete it from the server?
job-input-gone = This job's { FIELD($name) }, { $path }, no longer exists. A copy of the job will need another.
job-owner-disabled = This job was stopped in the queue, because its owner's account was disabled. An admin can resume it.
notes-changed-meanwhile = Nothing was saved, because someone has changed { FIELD($name) } to “{ $theirs }” since you opened this page. Your text is below. Save again to replace theirs.
start-model-gone = This job started from { $path }, which no longer exists, so the model before training cannot be loaded. Ask the trained model alone.
table-category-unknown = The model does not know “{ $value }” as a value of the column “{ $column }”, and treats it as missing. Check the spelling against the training data.
