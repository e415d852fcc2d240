template-remark = { $remark } This concerns { $rows ->
        [one] the one row
       *[other] { $count } of the { $rows } rows
    } checked.
template-leaves-system = The chat template leaves out a system message. Put all system text in the first message, or use a { FIELD("chat_template") } that keeps it.
template-leaves-user = The chat template leaves out a user message. Use a { FIELD("chat_template") } that keeps it.
template-leaves-reply = The chat template leaves out the text of an earlier reply, or the text that accompanies a tool call. Use a { FIELD("chat_template") } that keeps it.
template-leaves-reasoning = The chat template leaves out the reply's reasoning, so only the answer is trained. To train the reasoning, use a { FIELD("chat_template") } that renders reasoning_content.
template-leaves-earlier-reasoning = The chat template leaves out the reasoning of replies before the last, so only their answers are trained. To train that reasoning, add a row that ends at each reply.
template-leaves-tools = The chat template leaves out a tool from the list of tools. Write each tool in OpenAI's format, or use a { FIELD("chat_template") } that keeps it.
template-leaves-result = The chat template leaves out a tool's result, although the reply to it is trained. Put each result directly after its call, or use a { FIELD("chat_template") } that keeps it.
template-text-after-result = The chat template puts the text that accompanies a tool call after the call's result, so that text is context only and is not trained on. To train on it, move it into the reply that follows the result.
template-prompt-differs = The text before the last reply differs from the chat template's default generation prompt. If the template has an option for this kind of reply, such as enable_thinking, set it at inference.
template-prompt-completed = The chat template's generation prompt ends in text that its rendered chats lack, such as <think>. Nibble puts that text before the last reply, as at inference, and saves the amended template with the result.
template-reasoning-as-text = The chat template does not support reasoning. Nibble puts it between <think> and </think> before the reply, trains on it, and saves the amended template with the result. To train only the answers, remove the reasoning from the data.
template-tools-as-text = The chat template does not support a list of tools. Nibble writes it into the system message as JSON, and saves the amended template with the result.
template-calls-as-text = The chat template does not support tool calls. Nibble writes them into the reply as JSON, and saves the amended template with the result.
template-results-as-user = The chat template does not support tool results. Nibble writes each as a user message between <tool_response> tags, and saves the amended template with the result.
template-end-twice = A reply already ends in the EOS token, and the chat template adds another. Both are trained on, so remove the one in the data.
template-ids-rewritten = The chat template requires tool call IDs of nine characters. Nibble pads or shortens any others, and saves the amended template with the result.
template-drops-call = The chat template leaves out the call of “{ $name }”. Some templates do that when a reply also has text or another call. Put the call in its own reply, or use a { FIELD("chat_template") } that keeps it.
row-too-many-replies = This chat has { $count } replies, and under this chat template Nibble can locate at most { $limit }. Put a user message between any two replies, or split the chat into several rows.
init-inherits = These settings are inherited from the run in { FIELD("init_from") }: { $settings }. Set them explicitly to override them.
init-in-float = The run in { FIELD("init_from") } was quantized with { $method } to { $bits } bits, but this job trains unquantized. Set { FIELD("quant_bits") } and { FIELD("quant_method") } to quantize it, or set { FIELD("quant_bits") } to { CHOICE("quant_bits", "0") } to confirm.
init-other-format = The adapter in { FIELD("init_from") } was trained on a base model that was { $then }, but this job's is { $now }, so it will not start out as the same model. To avoid that, set { FIELD("quant_bits") } and { FIELD("quant_method") } to their earlier values.
format-in-bits = quantized with { $method } to { $bits } bits
format-in-float = unquantized
dpo-reference-gone = This run's reference model was { $path }, which no longer exists. The loss is computed against the base model instead, so it is not comparable with the run's own.
run-unfinished-used = The run in { $path } has not finished, so its checkpoint at step { $step } is used.
run-no-checkpoint = The run has not finished, and none of its checkpoints is intact. Resume it with nibble train.
template-call-without-stop = The chat template does not end this tool call with one of the model's stop tokens, so the model does not learn to stop after it. Use a { FIELD("chat_template") } that closes each call.
