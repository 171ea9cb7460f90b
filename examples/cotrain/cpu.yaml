# The whole loop on two cores. The example rubrics are model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: prompts.jsonl
output: ../../runs/cotrain
judge: google/flan-t5-base
# So small a judge reads one criterion better than a whole rubric.
mode: criteria
trl:
  learning_rate: 2e-5
  lr_scheduler_type: constant
  temperature: 0.8
  num_generations: 4
  per_device_train_batch_size: 4
  max_completion_length: 40
  logging_steps: 2
  save_steps: 5
cotrain:
  rounds: 2
  policy_steps: 10
  writer_steps: 10
  sources: [temporal, inferred_question, rubric_conditioned]
  min_age: 5
  max_age: 20
  warm_up:
    examples: rubrics.jsonl
    steps: 32
    batch_size: 2
    learning_rate: 2e-4
  writer_trl:
    learning_rate: 1e-5
    max_completion_length: 160
