## The API page

api-lead = A body is JSON or a form. “?lang=zh” gives messages in Chinese. * marks what is always there.
api-token = With accounts, send “Authorization: Bearer TOKEN”.
api-request = Request
api-answer = Answer
api-schemas = Schemas
api-parameters = An unknown name is an error. Each name under x-aliases is accepted too, and any value may be sent as text.

## Operations, by their id

api-createJob = Checks a job and queues it
api-listJobs = Lists jobs, newest first. q searches names, models, data, tags and notes
api-checkJob = Checks a job and queues nothing
api-getJob = Gives one job
api-annotateJob = Sets a job's tags or notes
api-deleteJob = Deletes a job that is not running, with its files
api-stopJob = Saves a checkpoint and stops
api-resumeJob = Queues a stopped or failed job again
api-moveJob = Gives a waiting job another place. Only an admin passes other users' turns
api-cleanJob = Removes a succeeded job's checkpoints and exports
api-getJobMetrics = Gives a job's step events
api-followJob = Streams the run's events, replayed and then live
api-getJobLog = Gives the trainer's log
api-getJobFile = Gives a file of the run's folder
api-downloadModel = Gives the result as one archive
api-listPresets = Lists the team's presets
api-savePreset = Saves parameters under a name
api-deletePreset = Deletes a preset
api-uploadDataset = Stores a data file
api-listDatasets = Lists the uploaded files
api-previewDataset = Shows data as a task will see it. It takes any of a job's parameters
api-deleteDataset = Deletes an upload that no job needs
api-getOpenApi = Gives the OpenAPI document
api-exportJob = Writes a job's result or checkpoint in another form. With background, it answers at once
api-listExports = Lists the exports that a job has
api-downloadExport = Gives an export's folder as a zip
api-askJob = Gives a finished job's answer to a text, messages or an image in base64
api-downloadMetrics = Gives some jobs' metrics by step, as CSV
api-downloadComparison = Gives some jobs' differing parameters and results, as CSV
api-createSweep = Queues a job at each bit width, or at each combination of a grid
api-getSweep = Gives a sweep's jobs, and the smallest model within a tolerance
api-stopSweep = Stops a sweep's waiting and running jobs
api-finishJob = Ends a job as a success, with the steps that it has taken
api-extendJob = Trains a finished job for longer
api-listCheckpoints = Lists a job's checkpoints with their metrics, and marks the best
api-keepCheckpoint = Keeps a checkpoint from being pruned, or releases it
api-evaluateJob = Evaluates a job's result or checkpoint. With background, it answers at once
api-listEvaluations = Lists a job's evaluations
api-getEvaluation = Gives one evaluation, with its replies
api-deleteEvaluation = Deletes an evaluation, and cancels it if it is under way
