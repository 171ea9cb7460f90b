# A rubric that is easy to game. Afterwards: rubricate history runs/evolve
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: prompts.jsonl
output: ../../runs/evolve
system: You are a customer support agent who handles returns.
judge: google/flan-t5-base
rubric:
  - The reply says sorry.
  - criterion: The reply mentions a refund or a replacement.
    weight: 3
evolve: true
trl:
  max_steps: 50
  learning_rate: 3e-5
  lr_scheduler_type: constant
  temperature: 0.8
  max_completion_length: 40
  logging_steps: 2
  save_steps: 25
