criteria:
  - The reply apologizes.
  - criterion: The reply offers a refund or a replacement.
    weight: 3
  - criterion: The reply blames the customer.
    weight: -2
  - check: no_repetition
    penalty: 2
