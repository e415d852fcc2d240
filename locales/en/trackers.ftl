## MLflow

param-use_mlflow = MLflow
    .help = Parameters and metrics are logged to the tracking server at MLFLOW_TRACKING_URI.
mlflow-no-server = Nothing is sent to MLflow, because no server is set. Set MLFLOW_TRACKING_URI to the tracking server's address before starting Nibble.
mlflow-not-a-server = Nothing is sent to MLflow, because MLFLOW_TRACKING_URI is not an http:// or https:// address. To use a folder or a database, run mlflow server on it and give that server's address.
