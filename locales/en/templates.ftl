template-remark = { $remark } This concerns { $rows ->
        [one] the one row
       *[other] { $count } of the { $rows } rows
    } checked.
template-leaves-system = The chat template leaves out a system turn. Put all system text in the first turn, or give a chat_template that keeps it.
template-leaves-user = The chat template leaves out a user's turn. Give a chat_template that keeps it.
template-leaves-reply = The chat template leaves out the text of an earlier reply, or the text beside a tool call. Give a chat_template that keeps it.
template-leaves-reasoning = The chat template leaves out the reply's reasoning, so only the answer is trained. To train the reasoning, give a chat_template that renders reasoning_content.
template-leaves-earlier-reasoning = The chat template leaves out the reasoning of replies before the last, so only their answers are trained. To train that reasoning, add a row that ends at each reply.
template-leaves-tools = The chat template leaves out a tool from the list of tools. Write each tool in OpenAI's form, or give a chat_template that keeps it.
template-leaves-result = The chat template leaves out a tool's result, although the reply to it is trained. Put each result directly after its call, or give a chat_template that keeps it.
template-text-after-result = The chat template writes the text beside a tool call after the call's result, so that text is read but not trained. To train it, move it into the reply that follows the result.
template-prompt-differs = The text before the last reply is not the prompt that the chat template gives the model by default. If the template has an option for this form of reply, such as enable_thinking, set it at inference.
template-prompt-completed = The chat template's generation prompt ends in text that its rendered chats lack, such as <think>. Nibble puts that text before the last reply, as the model will get it, and saves the amended template with the result.
template-reasoning-as-text = The chat template has no place for reasoning. Nibble trains it between <think> and </think> before the reply, and saves the amended template with the result. To train only the answers, remove the reasoning from the data.
template-tools-as-text = The chat template has no place for the list of tools. Nibble writes it into the system turn as JSON, and saves the amended template with the result.
template-calls-as-text = The chat template has no place for tool calls. Nibble writes them into the reply as JSON, and saves the amended template with the result.
template-results-as-user = The chat template has no place for a tool's result. Nibble writes it as a user's turn between <tool_response> tags, and saves the amended template with the result.
template-end-twice = A reply already ends in the end token, and the chat template adds another. Both are trained, so remove the one in the data.
template-ids-rewritten = The chat template requires tool call ids of nine characters. Nibble pads or shortens any others, and saves the amended template with the result.
template-drops-call = The chat template leaves out the call of “{ $name }”. Some templates do that when a reply has text or another call too. Give the call a reply of its own, or give a chat_template that keeps it.
row-too-many-replies = This chat has { $count } replies, and under this chat template Nibble can locate at most { $limit }. Put a user's turn between any two replies, or split the chat into several rows.
init-inherits = These settings are taken from the run that init_from names: { $settings }. Give them to choose others.
init-in-float = The run that init_from names was quantized with { $method } to { $bits } bits, and this job trains in float. Set quant_bits and quant_method to quantize it, or set quant_bits to 0 to confirm.
init-other-format = The adapter in init_from was trained on a base { $then }, and this job has its base { $now }, so it will not start out as the same model. Set quant_bits and quant_method as they were to avoid that.
format-in-bits = quantized with { $method } to { $bits } bits
format-in-float = in float
dpo-reference-gone = This run's reference model was { $path }, which is no longer there. The loss is computed against the bare base instead, so it is not comparable with the run's own.
run-unfinished-used = The run in { $path } has not finished, so its checkpoint at step { $step } is used.
run-no-checkpoint = The run has not finished, and none of its checkpoints is intact. Resume it with nibble train.
template-call-without-stop = The chat template does not end this tool call with one of the model's stop tokens, so the model does not learn to stop after it. Give a chat_template that closes each call.
