# EvoLM's models, schedule, pairs and reward. The optimizer, the batch and the sampling are its code's defaults.
# It has been run only at tiny size. docs/reference/cotraining.md has the commands and the cost.
# Bring your own prompts: the authors' are from the Tulu 3 preference mixture.
model: Qwen/Qwen3-8B
# The paper's one model plays both roles, or two do. Sharded training needs two.
writer: Qwen/Qwen3-8B
writer_prompt: ../../src/rubricate/models/prompts/writer_with_levels.jinja
prompts: prompts.jsonl
output: ../../runs/cotrain-paper
judge: Qwen/Qwen3-1.7B
base_url: http://localhost:8000/v1
mode: whole
trl:
  learning_rate: 1e-6
  lr_scheduler_type: constant
  beta: 0.001
  temperature: 1.0
  num_generations: 8
  # On 8 GPUs, 8 prompts a step.
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 8
  max_completion_length: 16384
  save_steps: 25
  # With a card more for a vLLM server: use_vllm: true, and its vllm_server_base_url.
  # An 8B model's optimizer does not fit one card. Stage 2 shards it, and leaves each card whole weights to sample with.
  deepspeed:
    zero_optimization: {stage: 2}
    bf16: {enabled: auto}
    train_micro_batch_size_per_gpu: auto
    gradient_accumulation_steps: auto
    gradient_clipping: auto
cotrain:
  rounds: 10
  policy_steps: 50
  writer_steps: 50
  margin: 0.7
  format: 0.3
  sources: [temporal]
  min_age: 20
  max_age: 100
  writer_trl:
    temperature: 0.6
