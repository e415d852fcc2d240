## Installing, and moving a data folder

serve-folder-moved = This data folder was moved from { $path }. The paths to uploads and runs in its jobs and presets have been updated.
