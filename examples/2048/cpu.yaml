# Endgames that can be won in two moves. The policy trains on two cores, and a capable served judge ranks its games.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: endgames.jsonl
held_out: 32
system: We play 2048. Make a 128 tile. Answer with one word.
output: ../../runs/2048-cpu

mode: rank
judge: Qwen/Qwen3-32B
base_url: http://localhost:8000/v1
guard: false
rubric: The player makes a 128 tile, or gets as close as it can, and wastes no move.

trl:
  max_steps: 12
  learning_rate: 2e-5
  lr_scheduler_type: constant
  num_generations: 8
  per_device_train_batch_size: 16
  max_completion_length: 100
  logging_steps: 2
