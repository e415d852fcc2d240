## MLflow

param-use_mlflow = MLflow
    .help = 把参数和指标上报到 MLFLOW_TRACKING_URI 指定的 Tracking Server。
mlflow-no-server = 没有配置服务地址，不会向 MLflow 上报。请在启动 Nibble 前把 MLFLOW_TRACKING_URI 设为 Tracking Server 的地址。
mlflow-not-a-server = MLFLOW_TRACKING_URI 不是 http:// 或 https:// 地址，不会向 MLflow 上报。如果要存到本地目录或数据库，请先用 mlflow server 启动服务，再填该服务的地址。
