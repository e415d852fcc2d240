#!/usr/bin/env bash
# Mixes four datasets, trains SFT and then DPO, scores both against the base, and exports a GGUF file.
# It uses only the client. NIBBLE_URL names the server, and the argument is the folder of the data.
set -euo pipefail
data=${1:?Give the folder that holds llm_sft/ and llm_preference/.}
sft_data=$data/llm_sft

sft=$(nibble submit --name walkthrough-sft --model HuggingFaceTB/SmolLM2-135M-Instruct --quant-bits 4 \
  --data-path "$sft_data/alpaca_en_train.json#100" \
  --data-path "$sft_data/alpaca_zh_train.json#50" \
  --data-path "$sft_data/gsm8k_train.jsonl#150" \
  --data-path "sample:identity#180" --model-name "小蓝|Bluebell" --model-author "示例实验室|Example Lab" \
  --valid-path "$sft_data/alpaca_en_valid.json#20" \
  --valid-path "$sft_data/alpaca_zh_valid.json#20" \
  --valid-path "$sft_data/gsm8k_valid.jsonl#20" \
  --epochs 1 --train-batch-size 4 --learning-rate 1e-3 --max-length 256 \
  --eval-step 40 --save-step 40 --save-total-limit 3 \
  --eval-metrics rouge_l --eval-metrics-rows 8 --max-new-tokens 64)

# This job waits in the queue until the first has succeeded, and then starts from its result.
dpo=$(nibble submit --name walkthrough-dpo --task llm-dpo --after "$sft" --init-from "$sft" \
  --model HuggingFaceTB/SmolLM2-135M-Instruct --quant-bits 4 \
  --data-path "$data/llm_preference/dpo_sharegpt_en_train.json#48" \
  --valid-path "$data/llm_preference/dpo_sharegpt_en_valid.json#8" \
  --epochs 1 --train-batch-size 4 --max-length 256 --eval-step 4 --save-step 4 --wait)
nibble jobs

for job in "$sft" "$dpo"; do
  nibble score "$job" --with-base --max-rows 32 --replies "replies-$job.jsonl" \
    --data-path "$sft_data/gsm8k_valid.jsonl" \
    --metrics exact_match,rouge_l,bleu --answer-pattern '-?[0-9]+(?:[.,][0-9]+)*'
done

nibble download "$dpo" --checkpoint best --format gguf --gguf-type q8_0 --output bluebell.gguf
nibble ask "$dpo" --checkpoint best "Who are you?"
nibble ask "$dpo" --checkpoint best "你是谁？"
