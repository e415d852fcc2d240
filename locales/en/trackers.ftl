## MLflow

param-use_mlflow = MLflow
    .help = Sends parameters and metrics to the tracking server that MLFLOW_TRACKING_URI names.
mlflow-no-server = Nothing is sent to MLflow, because no server is set. Set MLFLOW_TRACKING_URI to the tracking server's address before starting Nibble.
mlflow-not-a-server = Nothing is sent to MLflow, because MLFLOW_TRACKING_URI is not an http:// or https:// address. To use a folder or a database, run mlflow server on it and give that server's address.
