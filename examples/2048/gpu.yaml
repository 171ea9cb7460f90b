# For one 80 GB card, with the judge served from another: vllm serve Qwen/Qwen3-32B
model: Qwen/Qwen3-4B
prompts: openings.jsonl
held_out: 16
system: >-
  We play 2048. The board is shown row by row from the top, with - for an empty cell. A move slides all tiles one way,
  and two equal tiles that meet become their sum. Make a 128 tile. Answer with one word: up, down, left or right.
output: ../../runs/2048-gpu

mode: rank
judge: Qwen/Qwen3-32B
base_url: http://localhost:8000/v1
orders: 2
timeout: 300
rubric: The player makes a 128 tile, or gets as close as it can, in few moves and with no wasted ones.

lora: true
trl:
  max_steps: 200
  learning_rate: 1e-5
  num_generations: 8
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 16
  max_completion_length: 5000  # about 100 moves
  model_init_kwargs: {dtype: bfloat16}
  chat_template_kwargs: {enable_thinking: false}
  logging_steps: 1
