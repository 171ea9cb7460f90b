model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: prompts.jsonl
output: ../../runs/support
# The judge sees this too. If it spoke of refunds, so small a judge would credit every reply with one.
system: You are a customer support agent who handles returns.
judge: google/flan-t5-base
rubric:
  - The reply says sorry.
  - criterion: The reply mentions a refund or a replacement.
    weight: 3
  - check: no_repetition
    penalty: 2
trl:
  max_steps: 34
  learning_rate: 3e-5
  lr_scheduler_type: constant
  temperature: 0.8
  max_completion_length: 40
  logging_steps: 2
  save_steps: 10
