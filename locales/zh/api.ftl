## API 页面

api-lead = 请求体可以是 JSON 或表单。加上“?lang=zh”可获得中文提示。* 表示必有字段。
api-token = 启用账号后，请带上请求头“Authorization: Bearer 令牌”。
api-request = 请求
api-answer = 响应
api-schemas = 数据结构
api-parameters = 未知的参数名会报错。x-aliases 中的别名同样可用，所有取值都可以写成字符串。

## 接口（按 operationId）

api-createJob = 校验任务并加入队列
api-listJobs = 任务列表，最新的在前。q 可搜索名称、模型、数据、标签和备注
api-checkJob = 只校验任务，不加入队列
api-getJob = 任务详情
api-annotateJob = 修改任务的标签或备注
api-deleteJob = 删除未在运行的任务及其文件
api-stopJob = 保存检查点并停止
api-resumeJob = 让已停止或失败的任务重新排队
api-moveJob = 调整排队顺序，只有管理员可以越过其他用户
api-cleanJob = 删除已完成任务的检查点和导出文件
api-getJobMetrics = 每一步的训练指标
api-followJob = 事件流：先回放，再实时推送
api-getJobLog = 训练日志
api-getJobFile = 输出目录中的文件
api-downloadModel = 打包下载训练结果
api-listPresets = 团队的预设列表
api-savePreset = 把参数保存为预设
api-deletePreset = 删除预设
api-uploadDataset = 上传数据文件
api-listDatasets = 已上传的文件
api-previewDataset = 按任务的读取方式预览数据，可带任意任务参数
api-deleteDataset = 删除没有任务依赖的上传文件
api-getOpenApi = OpenAPI 文档
api-exportJob = 把任务的结果或检查点导出为其他格式；指定 background 时立即返回
api-listExports = 列出任务已有的导出
api-downloadExport = 以 zip 下载一份导出
api-askJob = 用已完成任务的模型推理：输入文本、对话或 base64 编码的图片
api-downloadMetrics = 以 CSV 下载若干任务每一步的指标
api-downloadComparison = 以 CSV 下载若干任务的差异参数和结果
api-createSweep = 按各个位宽或参数网格的每种组合提交任务，组成实验组
api-getSweep = 查看实验组，以及容差内最小的模型
api-stopSweep = 停止实验组中排队和运行的任务
api-finishJob = 提前结束训练，以当前的模型作为结果
api-extendJob = 延长已完成任务的训练
api-listCheckpoints = 列出任务的检查点及其指标，并标出最佳的一个
api-keepCheckpoint = 保留检查点使其不被自动删除，或取消保留
api-evaluateJob = 评估任务的结果或检查点；指定 background 时立即返回
api-listEvaluations = 列出任务的评估
api-getEvaluation = 返回一次评估及其生成的回复
api-deleteEvaluation = 删除一次评估；如果仍在进行则取消
