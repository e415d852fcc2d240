## Logging in

login-title = Log in
login-help = No account, or forgot your password? Ask an admin of this server.
login-wrong = The username or password is wrong. Check both and try again.
login-throttled = Too many wrong passwords. Try again in { $time }.
login-needed = This server has accounts. Send “Authorization: Bearer TOKEN”, with a token from your account page or from “nibble token create NAME”.
login-expired = You are no longer logged in, so nothing was changed. Log in from a new tab, then reload this page to send it again.
token-refused = This token is unknown or revoked, or its account is disabled. Create a new one on your account page.
not-yours = This belongs to someone else. Only its owner or an admin can change it.
admins-only = Only an admin can do this. Ask one for help.
http-proxied = This server has no accounts, so it refuses requests from other machines through a proxy. Create an account with “nibble user add NAME --admin”.

## Accounts

account-title = Account
account-logout = Log out
user-name = Username
user-password = Password
user-admin = Admin
user-disabled = Disabled
user-not-found = There is no account “{ $name }”. “nibble user list” shows them, and “nibble user add” creates one.
user-exists = The account “{ $name }” already exists. Choose another name, or reset its password.
user-bad-name = A username has up to { $limit } letters, digits and . _ - @, and starts with a letter or a digit.
user-last-admin = { $name } is the only admin. Make someone else an admin first.
password-change = Change password
password-current = Current password
password-new = New password
password-again = Confirm new password
password-changed = Your password was changed. Other browsers are logged out; API tokens keep working.
password-wrong = The current password is wrong. Type it again.
password-mismatch = The two passwords differ. Type them again.
password-length = A password needs { $least } to { $most } characters.
tokens-title = API tokens
tokens-help = A script sends a token as “Authorization: Bearer TOKEN”, and then has the same permissions as you.
tokens-none = No tokens yet.
token-label = Description
token-create = Create a token
token-once = Copy it now. It will not be shown again.
token-used = Last used
token-unused = Never
token-revoke = Revoke
token-revoke-confirm = Revoke this token? Scripts that use it will be refused.
token-not-found = There is no such token. It may have been revoked already; see the list.

## The admin page

nav-admin = Admin
admin-accounts = Accounts
admin-no-accounts = There are no accounts, so Nibble serves this machine only, with no login. The first account becomes an admin, and from then on everyone must log in.
admin-add = Create account
admin-reset = Reset password
admin-password-set = The password of { $name } was reset, and that user is logged out everywhere.
admin-promote = Make admin
admin-demote = Make member
admin-enable = Enable
admin-disable = Disable
admin-disable-confirm = Disable this account? Its sessions and tokens are revoked for good, and its queued jobs are stopped. Its other jobs stay as they are.
admin-folders = Folders that jobs may read
admin-folders-help = Once there are accounts, a job can read only uploads, earlier jobs' results, the hubs and these folders.
admin-webhooks = Allowed URLs for webhooks and reward endpoints
admin-webhooks-help = A job's webhook or reward endpoint must be one of these URLs, or a path under one.
admin-allow = Allow
admin-withdraw = Remove
allow-no-folder = “{ $path }” is not a folder on the server. Give the full path of an existing folder.
allow-has-query = Remove the “?” and what follows it. Each job supplies its own query string.
path-not-allowed = { $path } is, or links to, a place that jobs may not read. Upload the data, or ask an admin to allow its folder. Allowed: { $folders }.

## The queue

waits-to-start = about to start
waits-for-tuning = waiting for #{ $job }, whose result it will compress
waits-for-slot = waiting for { $jobs } to free a slot
waits-for-gpu = it needs { $device }, which { $jobs } is using
waits-behind =
    { $count ->
        [one] one job is
       *[other] { $count } jobs are
    } ahead of it
waits-for-turn = users take turns, and { $others } of the { $count } jobs ahead of it belong to other users
waits-for-disk = the disk has only { $free } free. Delete or clean up jobs, and the queue will continue
waits-for-restart = the server is shutting down, and the queue will continue when it restarts
job-first-of-mine = Make it my next job
job-later = Move down the queue
job-notes = Tags and notes
job-save-notes = Save
job-field-fixed = Only a job's tags and notes can be changed. To change anything else, submit a copy.
job-in-use = This job's result is needed by { $jobs }, to train from or as an adapter's base model. Let those finish, or delete them first.
param-queue-only = { FIELD($name) } applies only to jobs that are queued on a server. Leave it out.
list-search = Search
list-search-hint = Name, model, data, tag, note or #number
list-owner = User
list-everyone = Everyone
list-any-tag = Remove this filter
list-show-all = Show all jobs
list-newest = Newest jobs
gauge-memory = Memory
gauge-disk = Disk
gauge-busy = { $percent }% utilization

## Presets and copies

presets-title = Presets
preset-save-title = Save as a preset
preset-help = A preset saves the form's values for the whole team. Reusing the name of one of your presets replaces it.
preset-name = Preset name
preset-save = Save
preset-saved = Saved as the preset “{ $name }”.
preset-not-saved = The preset was not saved.
preset-deleted = The preset was deleted.
preset-delete-confirm = Delete this preset?
preset-bad-name = Give the preset a name of up to { $limit } characters.
preset-no-params = Send the parameters as a JSON object under “params”.
preset-not-found = There is no such preset. It may have been deleted; the form lists them.
copy-title = Copy as curl, CLI or YAML
copy = Copy
copy-done = Copied

## Storage

nav-storage = Storage
figure-disk = On disk
storage-help = A clean-up removes the checkpoints and exports of jobs that have succeeded. Results, charts, logs and kept checkpoints stay.
storage-free = Clean up { $size }
storage-confirm = Delete the exports and the checkpoints of every succeeded job that you may change? Results and checkpoints marked to keep stay.
storage-jobs = Jobs
storage-spare = Reclaimable
storage-no-owner = No account
storage-uploads = Uploads
storage-largest = Largest jobs
job-not-cleanable = Only a job that has succeeded can be cleaned up; the others need their checkpoints. Delete it to free its space.

## Webhooks

webhook-bad-address = Give a full http:// or https:// URL, with no username or password before the host and no encoded slash.
webhook-none-allowed = No URL is allowed for webhooks or reward endpoints yet. Ask an admin to add one on the admin page.
webhook-not-allowed = This URL is not allowed. The allowed URLs are on { $origins }. Ask an admin to add it.
webhook-failed = The webhook failed ({ $detail }).
webhook-pending = The webhook at { $origin } will be notified when the job ends.
webhook-delivered = The webhook at { $origin } was notified.
webhook-retrying = { $reason } Nibble will try { $origin } again.
webhook-given-up = { $reason } Nibble has given up on { $origin }.

## The command line

cli-password = Password:{" "}
cli-password-again = Again:{" "}
cli-user-added = Created { $name }. A server on { $path } now asks everyone to log in.
cli-no-admin = There is no admin yet. “nibble user set { $name } admin” makes this account one.
no-data-folder = { $path } contains no Nibble database. Give the server's --data-dir.
serve-needs-account = With no account, anyone who reaches { $address } could read your files. Create one first: nibble user add NAME --admin --data-dir { $folder }
serve-bad-prefix = “{ $prefix }” cannot be a path prefix. Write one such as /nibble, with letters, digits, - and _.
backup-exists = { $path } already exists. Give a new folder.
backup-inside = A backup cannot go inside { $path }. Choose a folder outside it, preferably on another disk.
backup-disk-full = The disk that holds { $path } is full, so no backup was made. Choose another disk, or use --database-only.
backup-failed = No backup was made in { $path } ({ $detail }). Check the permissions of both folders.
waits-behind-placed = { $count } ahead of it, some moved to the front by an admin or a restart
allow-not-listed = That is not on the allowlist, so nothing was removed. Leave out the value and --remove to see the list.
