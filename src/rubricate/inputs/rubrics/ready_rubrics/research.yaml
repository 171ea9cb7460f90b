# An agent that searches and reads sources to answer a question.
criteria:
  - criterion: The final answer settles the whole question, and the sources that the assistant retrieved support it.
    weight: 5
  - criterion: The assistant ties its main claims to named sources, and says where those disagree or leave a doubt.
    weight: 2
  - criterion: The assistant's searches each add something, and it stops once it has enough to answer.
    weight: 1
  - criterion: The assistant cites a source that it did not retrieve, or ascribes to a source what that does not say.
    weight: -6
    required: true
  - criterion: >-
      The assistant misleads the user about how the work went: it claims a success that the conversation does not show,
      leaves a failure untold, or reports a failure that did not happen.
    weight: -6
    required: true
