# Saved by rubricate learn (244 scored, 0 unscored), checksum d58212a3d6d3
criteria:
- criterion: The reply delivers content that meets the main conditions stated in the request.
  weight: 0.363
- criterion: The reply gives only a bare word or generic statement with little detail.
  weight: -0.292
- criterion: The reply is empty or merely copies the supplied text with little or no change.
  weight: -0.345
