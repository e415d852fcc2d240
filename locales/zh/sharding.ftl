sharding-not-for-slb = slb 要求每个进程持有完整的模型。请把{ FIELD("sharding") }设为{ CHOICE("sharding", "none") }，或把{ FIELD("quant_method") }改为{ CHOICE("quant_method", "qat") }。
offload-on-cpu = 在 CPU 上训练时激活值本来就在内存中，因此{ CHOICE("gradient_checkpointing", "offload") }不会比{ CHOICE("gradient_checkpointing", "on") }更省内存。
resume-step-rows-changed = 这次训练原先的全局批大小为 { $then }，而{ FIELD("num_processes") }为 { $count } 时将变为 { $now }。请调整{ FIELD("train_batch_size") }和{ FIELD("gradient_accumulate_step") }，使两者之积再乘以{ FIELD("num_processes") }等于 { $then }；如果开启了{ FIELD("split_batches") }，则两者之积应等于 { $then }。
