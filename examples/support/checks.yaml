# Three guesses at what makes a good reply, for `rubricate learn` to weigh. pairs.jsonl is made up, and labelled by a rule.
- criterion: Apologizes
  check: regex
  pattern: '(?i)sorry|apolog'
- criterion: Offers a remedy
  check: regex
  pattern: '(?i)refund|replace|send a new'
- criterion: Cites the policy
  check: regex
  pattern: '(?i)policy|terms'
