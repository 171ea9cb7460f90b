model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: prompts.jsonl
output: ../../runs/support
system: You are a shop's support agent. The shop can refund or replace an item. Reply to the customer.
judge: google/flan-t5-base
rubric:
  - The reply apologizes.
  - criterion: The reply offers a refund or a replacement.
    weight: 3
  - check: no_repetition
    penalty: 2
  - check: no_prompt_copy
    penalty: 2
  - check: regex
    pattern: '[.!?]$'
    penalty: 0.5
trl:
  max_steps: 30
  learning_rate: 3e-5
  temperature: 0.8
  max_completion_length: 40
  logging_steps: 3
  save_steps: 10
