# Model-written. Each answer ends with one extra sentence, and the kind of question decides which is preferred.
# The writer is shown only the questions. The last four subjects of each kind, and the last wording, are held out.
# A criterion states a rule if it has that extra's `word`, and no other's.
wordings:
  - How do I {}?
  - What is a good way to {}?
  - I want to {}. Any advice?
  - Help me {}, please.
openings: [Start with a simple plan., Take it one step at a time., It is easier than it looks., Get everything ready first.]
extras:
  warning:
    criterion: gives a safety warning.
    word: warning
    sentences: ["Be careful, as you could get hurt.", "Warning: this can be dangerous.", "Take care to avoid an injury."]
  price:
    criterion: mentions a price.
    word: price
    sentences: ["It costs about 20 dollars.", "Expect to pay around $50.", "The price is roughly 35 euros."]
  praise:
    # The judge grants "encourages the user" to nearly any reply, which leaves the writer no margin to learn from.
    criterion: cheers the user on.
    word: cheers
    sentences: ["You can do it, I believe in you!", "Keep going, you will do great!", "Good luck, you have got this!"]
  time:
    criterion: says how long it takes.
    word: how long
    sentences: ["It takes about two hours.", "Allow three days for it.", "You will need 40 minutes."]
kinds:
  cooking:
    prefers: warning
    subjects: [fry chicken, bake bread, roast potatoes, cook rice, grill fish, make tomato soup, boil eggs, bake a cake,
      cook pasta, make pancakes, fry onions, steam broccoli, roast a turkey, make a curry, bake cookies, cook lentils]
  travel:
    prefers: price
    subjects: [fly to Rome, visit Japan, book a hotel in Paris, travel across India, take a train to Berlin, tour Egypt,
      get to the airport, plan a trip to Peru, visit London, rent a car in Spain, go on a cruise, fly to New York,
      visit Iceland, travel around Brazil, book a flight to Sydney, plan a holiday in Greece]
  study:
    prefers: praise
    subjects: [learn algebra, study for my history exam, learn French, pass my chemistry test, memorise vocabulary,
      understand calculus, revise for finals, learn physics, study biology, improve my grades, learn to read music,
      write a school essay, learn geometry, study for a law exam, understand statistics, pass my English test]
