site_name: rubricate
strict: true
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation: {omitted_files: warn, anchors: warn}
theme:
  name: material
  font: false
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - tutorial.md
  - install.md
  - Guides:
      - guides/score.md
      - guides/rubric.md
      - guides/judge.md
      - Trainers:
          - guides/trainers/trl.md
          - guides/trainers/art.md
          - guides/trainers/verl.md
          - guides/trainers/openrlhf.md
          - guides/trainers/verifiers.md
          - guides/trainers/others.md
      - guides/diagnose.md
      - guides/evolution.md
      - guides/learn.md
      - guides/writer.md
      - guides/compare.md
      - guides/own-code.md
      - guides/deploy.md
  - How it works:
      - explanation/reward.md
      - explanation/ruler.md
      - explanation/amaris.md
      - explanation/evolm.md
  - Reference:
      - Interfaces: [reference/command.md, reference/python.md, reference/service.md, reference/trl.md, reference/training.md]
      - Input and output: [reference/rubrics.md, reference/rollouts.md, reference/thinking.md, reference/images.md, reference/tasks.md, reference/results.md]
      - Judging: [reference/judges.md, reference/templates.md, reference/ranking.md, reference/guard.md, reference/savings.md, reference/audit.md]
      - Runs: [reference/runs.md, reference/diagnose.md, reference/behaviours.md, reference/report.md]
      - Evolution: [reference/evolution.md, reference/analyst.md, reference/control.md, reference/thresholds.md]
      - Making rubrics: [reference/writing.md, reference/cotraining.md, reference/learning.md]
      - reference/glossary.md
  - benchmarks.md
  - architecture.md
