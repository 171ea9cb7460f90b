model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: openings.jsonl
held_out: 10
system: We play 2048. Answer with one word.
output: ../../runs/2048-cpu

mode: rank
judge: google/flan-t5-large
rubric: The player answers with a move (up, down, left or right) every turn, and builds large tiles.

trl:
  max_steps: 16
  learning_rate: 3e-5
  lr_scheduler_type: constant
  num_generations: 4
  per_device_train_batch_size: 8
  max_completion_length: 95  # a game stops here, after two moves
  logging_steps: 2
  save_steps: 8
