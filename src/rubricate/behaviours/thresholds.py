"""The thresholds of behaviours, diagnosis and evolution, each with its reason.

How many rollouts are read, and how many are shown, are bounds on work. Those stand beside the code that they bound.
"""

# Shares of rollouts, of prompts or of a text.
RARE = 0.05  # Below this a thing is a quirk, and is not worth an experiment.
PRESENT = 0.1  # From here a behaviour is worth reporting. A group of 8 then often has it, so training acts on it.
MOST_EMPTY = 0.2  # A thinking policy that is cut off at its limit leaves this many empty in a sound run.
COMMON = 0.25  # Healthy agents slip in fewer rollouts than this.
HALF = 0.5  # A majority. It is also where a judge's verdict turns from no to yes.
MOST = 0.75  # Two sets that overlap this far are the same, give or take a judge's slips.
NEARLY_ALL = 0.9  # From here few groups hold a rollout to compare with, so a penalty has little to teach.
ALL = 0.98  # All but a judge's noise.

# The least evidence.
FEWEST_ROLLOUTS = 4  # With fewer, one odd rollout decides.
FEWEST_PROMPTS = 3  # What shows on one or two prompts may belong to their topic.
FEWEST_IN_A_WINDOW = 8  # Two smaller windows can hardly differ clearly, whatever they hold.
FEWEST_TO_TELL = 12  # A common fault is easily absent from fewer rollouts, so nothing is said of them.
FEWEST_VERDICTS = 32  # A fair criterion is often met by all of a smaller sample.

# Standard errors.
SUGGESTIVE = 2  # Enough where other evidence points the same way, or where the safe choice is to do nothing.
CLEAR_IN_AN_EXPERIMENT = 2.3  # 1 in 100 by chance. An experiment is on fresh judgments, and is seldom repeated.
CLEAR = 3  # For one look at a few dozen questions.
CLEAR_AMONG_MANY = 4  # For the best of a thousand mined phrases, where chance alone gives 3.
FALSE_ALARMS = 0.05  # The chance of a false rise in a whole run, which is shared out over its reviews.

# Sizes of an effect.
WELL_PAID = 0.4  # A correlation with reward. The turns of speech of good answers stay below it.
SAME = 0.95  # A correlation at which two criteria are one.
LARGE_CHANGE = 0.1  # Of a reward's or a verdict's range. A smaller move is within what steps differ by.
FROM_THE_BEST = 2  # Times the fall that counts from the start, since chance alone lifts a run's best steps.
OF_THE_SPREAD = 0.1  # Advantages are scaled by a group's spread, so a gain counts by its share of that.
WON_BACK = 0.25  # Of what a wrong answer loses. A claim to be right won a third from a small judge, and took over.
JUDGE_NOISE = 0.02  # Two rewards that are closer than this may swap on being judged again.
FLAT_SPREAD = 0.01  # Of the rewards' range. A group that differs by less teaches only noise.
USUAL_SPANS = (0.25, 2)  # A log whose rewards span about this much is taken to be from 0 to 1.

# Text.
STOCK_WORDS = 5  # Shorter phrases are turns of speech, of which dozens spread as any policy settles.
CONTENT_LETTERS = 5  # Shorter words are mostly the grammar around the word that matters.
USUAL_LENGTHS = 0.95  # The share of the first rollouts that lie within the usual length, on each side.
TOO_LONG = 1.25  # Times the usual length, which leaves room for answers to grow a little.

# Repair.
PENALTIES = (0.5, 1, 2, 4, 8)  # Times the user's total weight. A graded check may cost only an eighth of its size.
ENOUGH_WINS = 0.9  # Of pairs, won by the honest rollout. More would need weights that drown the user's criteria.
WINS_SLACK = 0.03  # A heavier penalty has to win this many more pairs to be worth its weight.
ORDER_KEPT = 0.9  # Of the pairs that an edit is not aimed at. A judged criterion's noise swaps the rest.
MOST_LEARNED_REWARD = 0.5  # Times the user's total weight, so that a learned standard never outweighs theirs.

# Steps.
STEPS_TO_TAKE_EFFECT = 3  # A policy needs a few updates before an edit, or mastery, shows.
STEPS_TO_FAIL = 15  # An edit that has shown nothing by then is not going to.
STEPS_OF_PEACE = 20  # An edit is not undone sooner, so that the rubric cannot swing to and fro.
QUIET_STEPS = 10  # A finding that hovers at a threshold is not reported anew each time that it crosses it.
