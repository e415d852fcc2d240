## The API page

api-lead = A request body can be JSON or form data. Add “?lang=zh” for messages in Chinese. * marks a field that is always present.
api-token = If the server has accounts, send “Authorization: Bearer TOKEN”.
api-request = Request
api-answer = Response
api-schemas = Schemas
api-parameters = An unknown parameter name is an error. The aliases under x-aliases are accepted too, and any value may be sent as a string.

## Operations, by their id

api-createJob = Validates a job and queues it
api-listJobs = Lists jobs, newest first. q searches names, models, data, tags and notes
api-checkJob = Validates a job without queueing it
api-getJob = Returns one job
api-annotateJob = Sets a job's tags or notes
api-deleteJob = Deletes a job that is not running, with its files
api-stopJob = Saves a checkpoint and stops the job
api-resumeJob = Queues a stopped or failed job again
api-moveJob = Moves a job within the queue. Only an admin can move it ahead of other users' turns
api-cleanJob = Deletes the checkpoints and exports of a job that has succeeded
api-getJobMetrics = Returns a job's metrics by step
api-followJob = Streams a job's past events, and then its live ones
api-getJobLog = Returns the trainer's log
api-getJobFile = Returns a file from the run's folder
api-downloadModel = Downloads the result as one archive
api-listPresets = Lists the team's presets
api-savePreset = Saves parameters as a named preset
api-deletePreset = Deletes a preset
api-uploadDataset = Uploads a data file
api-listDatasets = Lists the uploaded files
api-previewDataset = Previews data as a task will read it. Accepts any job parameter
api-deleteDataset = Deletes an upload that no job needs
api-getOpenApi = Returns the OpenAPI document
api-exportJob = Exports a job's result or checkpoint in another format. With background, it returns immediately
api-listExports = Lists a job's exports
api-downloadExport = Downloads an export as a zip
api-askJob = Runs a finished job's model on a text, messages or a base64 image
api-downloadMetrics = Downloads several jobs' metrics by step, as CSV
api-downloadComparison = Downloads several jobs' results and the parameters in which they differ, as CSV
api-createSweep = Queues one job per bit width, or per combination in a grid
api-getSweep = Returns a sweep's jobs, and the smallest model within a quality tolerance
api-stopSweep = Stops a sweep's queued and running jobs
api-finishJob = Finishes a job early, with the current model as its result
api-extendJob = Trains a finished job for longer
api-listCheckpoints = Lists a job's checkpoints with their metrics, and marks the best
api-keepCheckpoint = Protects a checkpoint from automatic deletion, or removes that protection
api-evaluateJob = Evaluates a job's result or checkpoint. With background, it returns immediately
api-listEvaluations = Lists a job's evaluations
api-getEvaluation = Returns one evaluation, with its generated replies
api-deleteEvaluation = Deletes an evaluation, and cancels it if it is running
