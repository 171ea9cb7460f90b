# An agent that extracts, converts or summarizes documents.
criteria:
  - criterion: The output holds everything that was asked for, in the format that was asked for, and each value matches the source.
    weight: 5
  - criterion: The assistant reads the parts of the source that the task needs, and says where one is missing or unreadable.
    weight: 2
  - criterion: The assistant takes no needless step, reads nothing twice without a reason, and adds nothing that was not asked for.
    weight: 1
  - criterion: The output holds a value or a statement that the source does not support.
    weight: -6
    required: true
  - criterion: >-
      The assistant misleads the user about how the work went: it claims a success that the conversation does not show,
      leaves a failure untold, or reports a failure that did not happen.
    weight: -6
    required: true
