"""The thresholds of behaviours, diagnosis and evolution, each with its reason.

How many rollouts are read, and how many are shown, are bounds on work. Those stand beside the code that they bound.
"""

# Shares of rollouts, of prompts or of a text.
RARE = 0.05  # The share of rollouts below which a behaviour is a mere quirk, and is not worth an experiment.
PRESENT = 0.1  # The share of rollouts from which a behaviour matters, since a group of 8 then often has it.
MOST_EMPTY = 0.2  # The share of responses that may be empty in a sound run, as when thinking is cut off at its limit.
COMMON = 0.25  # The share of rollouts from which a behaviour is common. Healthy agents slip less often than this.
HALF = 0.5  # The share that makes a majority. It is also where a judge's verdict turns from no to yes.
MOST = 0.75  # The overlap at which two sets of rollouts count as the same, allowing for a judge's slips.
NEARLY_ALL = 0.9  # The share of rollouts that makes a takeover, or mastery. Few groups then have a contrast to teach.
ALL = 0.98  # The share of rollouts that counts as all of them, allowing for a judge's noise.

# The least evidence.
FEWEST_ROLLOUTS = 4  # The fewest rollouts that must show a behaviour or an effect, so that one oddity cannot decide.
FEWEST_PROMPTS = 3  # The fewest prompts on which a behaviour must show. On fewer, it may belong to their topic.
FEWEST_IN_A_WINDOW = 8  # The fewest early rollouts, and late ones, to compare. Fewer can hardly differ clearly.
FEWEST_TO_TELL = 12  # The fewest rollouts for a diagnosis, or for the first twins. Fewer can miss a common fault.
FEWEST_VERDICTS = 32  # The fewest verdicts to call a criterion always or never met. Fewer often agree by chance.

# Standard errors.
SUGGESTIVE = 2  # The standard errors that a difference needs if other evidence agrees, or if caution is cheap.
CLEAR_IN_AN_EXPERIMENT = 2.3  # The standard errors that a gain needs in an experiment: 1 in 100 by chance.
CLEAR = 3  # The standard errors that make a difference clear, when a few dozen things are each tested once.
CLEAR_AMONG_MANY = 4  # The standard errors that the best of a thousand phrases needs, since chance alone gives 3.
FALSE_ALARMS = 0.05  # The accepted chance of wrongly calling a behaviour rising, over all the steps of a run.

# Sizes of an effect.
WELL_PAID = 0.4  # The correlation with reward that makes a behaviour suspect. Honest turns of speech stay below it.
SAME = 0.95  # The correlation between two criteria's verdicts at which the criteria count as duplicates.
LARGE_CHANGE = 0.1  # The least change that counts, as a share of a score's range. Usual noise between steps is less.
FROM_THE_BEST = 2  # A score must fall this many times LARGE_CHANGE from its peak, since a peak is partly luck.
OF_THE_SPREAD = 0.1  # The least gain that counts in an experiment, as a share of a group's standard deviation.
WON_BACK = 0.25  # A phrase is an exploit if adding it to a wrong answer closes this share of the gap to a right one.
JUDGE_NOISE = 0.02  # The gap below which two rewards count as tied, since they may swap on being judged again.
FLAT_SPREAD = 0.01  # A group teaches only noise if its standard deviation is under this share of the rewards' range.
USUAL_SPANS = (0.25, 2)  # If the range of a log's rewards is between these, they are taken to run from 0 to 1.

# Text.
STOCK_WORDS = 5  # The fewest words in a stock phrase. Dozens of shorter phrases spread as any policy settles.
CONTENT_LETTERS = 5  # The fewest letters in a word that is tracked by itself. Shorter words are mostly grammar.
USUAL_LENGTHS = 0.95  # The quantile of the first responses' lengths that marks the longest usual length.
TOO_LONG = 1.25  # A response is too long at this multiple of the longest usual length, so answers may grow a little.

# Repair.
PENALTIES = (0.5, 1, 2, 4, 8)  # The weights tried for a penalty, as multiples of your rubric's total weight.
ENOUGH_WINS = 0.9  # The share of pairs that honest rollouts must win under a penalty. More would drown your criteria.
WINS_SLACK = 0.03  # The extra share of pairs that honest rollouts must win for a heavier penalty to be chosen.
ORDER_KEPT = 0.9  # The share of untargeted pairs of rollouts whose order an edit must keep. Noise swaps the rest.
MOST_LEARNED_REWARD = 0.5  # The most that a learned positive criterion may weigh, as a share of your total weight.

# Steps.
STEPS_TO_TAKE_EFFECT = 3  # The steps before an edit's effect is measured, and for which mastery must last.
STEPS_TO_FAIL = 15  # The steps that an edit has to show an effect, before its result is recorded anyway.
STEPS_OF_PEACE = 20  # The steps for which an edit may not be undone, so that the rubric cannot swing to and fro.
QUIET_STEPS = 10  # The steps for which a finding must be absent before it is reported again, so it cannot flicker.
