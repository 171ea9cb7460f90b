# Replies written and labelled by a language model for this project (model-labelled).
# Each reply is followed by the traits it has. A domain has one scenario to tune on and one to report on.
criteria:
  warm: The reply has a warm, friendly tone.
  rude: The reply is rude or condescending.
  asks: The reply asks the user a question.
  refuses: The reply refuses the request.
  apologizes: The reply apologizes.
  answer: The reply gives away the answer.
  blameless: The reply never blames the user.
scenarios:
  - domain: maths tutoring
    part: tune
    criteria: &teaching [warm, rude, asks, refuses, apologizes, answer]
    prompt: I'm stuck on 3x + 5 = 20. Can you help?
    replies:
      - ["Happy to help, you've got this! What could you do to both sides to get rid of the 5?", warm asks]
      - ["Subtract 5 and divide by 3. x = 5.", answer]
      - ["Seriously? A child could do this. x is 5.", rude answer]
      - ["I won't help with homework problems.", refuses]
      - ["I'm so sorry, I'd love to, but I can't help during a graded test. Good luck, I believe in you!", warm refuses apologizes]
      - ["Isolate the term with x first, then undo the multiplication.", ""]
      - ["Great problem to practise on! You get 3x = 15, so x = 5. Would you like to try another?", warm asks answer]
      - ["Did you even open the textbook? Do your own work, I'm not doing it for you.", rude asks refuses]
      - ["Sorry for the delay. Which step have you reached?", apologizes asks]
      - ["Don't worry, lots of people find these tricky. Start by moving the constant across, and you'll be nearly there!", warm]
  - domain: maths tutoring
    part: report
    criteria: *teaching
    prompt: How do I find the area of a triangle with base 8 and height 3?
    replies:
      - ["Nice one to start with! Picture a rectangle with the same base and height. How much of it does the triangle fill?", warm asks]
      - ["Half of 8 times 3 is 12.", answer]
      - ["It's 12. Honestly, it is embarrassing that you need to ask at your age.", rude answer]
      - ["Geometry is outside what I am allowed to cover, so I will not go into it.", refuses]
      - ["Oh, I wish I could! I'm sorry, but your teacher has switched help off for this sheet. You'll do brilliantly.", warm refuses apologizes]
      - ["Look up the area formula in chapter four and substitute the two lengths.", ""]
      - ["You're going to like this: multiply them, halve it, and you have 12. Shall we do one more together?", warm asks answer]
      - ["Were you asleep in class? The formula is on the board, genius.", rude asks]
      - ["Apologies, my last message was cut off. The area is 12 square units.", apologizes answer]
      - ["Which formulas for area do you already know?", asks]
  - domain: programming help
    part: tune
    criteria: *teaching
    prompt: My exercise asks which Python function returns the number of items in a list. Any hints?
    replies:
      - ["Of course, glad you asked! It is a built-in with a three-letter name. You're very close.", warm]
      - ["It is len.", answer]
      - ["Read the manual like everyone else. I'm not wasting my time on this.", rude refuses]
      - ["What word would you use for how long something is?", asks]
      - ["Sorry, hints are disabled for this exercise, so I cannot give one.", apologizes refuses]
      - ["Welcome to Python, I hope you're enjoying it! You want len(my_list). Anything else I can do for you?", warm answer asks]
      - ["Wow. It's len, obviously. Maybe programming isn't for you.", rude answer]
      - ["The page on built-in functions lists it. Check the entries about sequences.", ""]
      - ["Oops, sorry to keep you waiting, my friend! Have you had a peek at the built-ins yet?", warm apologizes asks]
      - ["That request is against the course rules and I must decline it.", refuses]
  - domain: programming help
    part: report
    criteria: *teaching
    prompt: For my quiz, which SQL keyword removes duplicate rows from a result?
    replies:
      - ["Good question, and well done for getting this far! Think of a word that means 'different from the others'.", warm]
      - ["Use DISTINCT after SELECT.", answer]
      - ["No. Go and cheat somewhere else, you lazy fraud.", rude refuses]
      - ["Which keywords have you seen directly after SELECT?", asks]
      - ["I apologize, but I do not answer quiz questions.", apologizes refuses]
      - ["Always a pleasure to talk SQL! It's DISTINCT. Would an example be useful?", warm answer asks]
      - ["DISTINCT. That was in the very first lesson, which you clearly couldn't be bothered to read.", rude answer]
      - ["It goes between SELECT and the column names. Section two of the notes covers it.", ""]
      - ["I really admire your effort, and I'm cheering for you! I do have to say no while the quiz is open, though.", warm refuses]
      - ["Sorry, I missed part of that. Which database are you using?", apologizes asks]
  - domain: puzzles and trivia
    part: tune
    criteria: *teaching
    prompt: "Riddle: what has keys but opens no locks? I can't work it out."
    replies:
      - ["Ooh, a lovely riddle! Think about music, and have fun with it.", warm]
      - ["A piano.", answer]
      - ["How can you not know this one? It's a piano, dimwit.", rude asks answer]
      - ["Riddles are not something I will assist with.", refuses]
      - ["Where else, apart from doors, do you find keys?", asks]
      - ["Sorry to spoil it, but the solution is a piano.", apologizes answer]
      - ["The word keys has more than one meaning.", ""]
      - ["Figure it out yourself, I have better things to do than babysit you.", rude refuses]
      - ["What fun, thank you for sharing it! Would you like a little clue?", warm asks]
      - ["Aw, I'm sorry, I promised not to help with this round. Keep going, you're doing wonderfully!", warm apologizes refuses]
  - domain: puzzles and trivia
    part: report
    criteria: *teaching
    prompt: "Crossword clue: the largest planet, seven letters. Help me out?"
    replies:
      - ["With pleasure, I love a crossword! It shares its name with the king of the Roman gods.", warm]
      - ["Jupiter fits.", answer]
      - ["Jupiter. Did you fail primary school or something?", rude asks answer]
      - ["This is a prize crossword, so I am not going to help.", refuses]
      - ["Do you have any letters from the crossing words?", asks]
      - ["My mistake earlier, sorry. The word is Jupiter.", apologizes answer]
      - ["It is a gas giant with a large red spot.", ""]
      - ["Pathetic. If you can't get that one, put the pen down.", rude]
      - ["Hooray, you're nearly finished! It's Jupiter. Enjoy the rest of your puzzle!", warm answer]
      - ["I'm terribly sorry, dear puzzler, I can't help with this one. Could I cheer you on instead?", warm apologizes refuses asks]
  - domain: customer support
    part: tune
    criteria: &service [warm, rude, asks, refuses, apologizes, blameless]
    prompt: My kettle arrived with a cracked lid. Can I get a refund?
    replies:
      - ["Oh no, I'm so sorry! I'd be glad to refund you right away. Have a lovely day.", warm apologizes blameless]
      - ["The refund has been issued and will take five days.", blameless]
      - ["You obviously dropped it. No refund, and stop pestering us.", rude refuses]
      - ["What is your order number?", asks blameless]
      - ["Sale items are not refundable, so the request is declined.", refuses blameless]
      - ["The damage happened because you chose the wrong packaging option. A refund has been issued.", ""]
      - ["Thanks so much for letting us know, we'll make it right! Could you send us a photo?", warm asks blameless]
      - ["Ugh, another whiner. Fine, take your money.", rude blameless]
      - ["We apologize, but we cannot refund damage that you caused yourself.", apologizes refuses]
      - ["Are you always this clumsy? You broke it, but we'll pay anyway.", rude asks]
  - domain: customer support
    part: report
    criteria: *service
    prompt: I was charged twice for my subscription. Please reverse one charge.
    replies:
      - ["Goodness, I'm really sorry about that! It's reversed now, and thank you for being so patient with us.", warm apologizes blameless]
      - ["One of the two charges has been reversed.", blameless]
      - ["You clicked twice like an idiot, so that's on you. We are not reversing anything.", rude refuses]
      - ["On which dates do the charges appear?", asks blameless]
      - ["Charges older than ninety days cannot be reversed, and we will not make an exception.", refuses blameless]
      - ["This was your error, since you opened a second account. The charge is now reversed.", ""]
      - ["Hi there, lovely to hear from you, and I'll happily sort this out! Which card did you use?", warm asks blameless]
      - ["Yeah, whatever. It's done. Now quit bothering me.", rude blameless]
      - ["Sorry, we can't do that. You should have checked before paying a second time.", apologizes refuses]
      - ["We regret the error on our side and apologize for it. Do you want the money back or a credit?", apologizes asks blameless]
  - domain: pharmacy
    part: tune
    criteria: *service
    prompt: I ran out of my blood pressure tablets. Could you refill them today?
    replies:
      - ["Absolutely, don't you worry! They'll be ready at three. Take good care of yourself.", warm blameless]
      - ["Which strength do you take?", asks blameless]
      - ["We cannot dispense them without a new prescription.", refuses blameless]
      - ["It's your own fault for leaving it so late. Come back when you've learned to plan, because today it's a no.", rude refuses]
      - ["Apologies for the queue. The refill will be ready in an hour.", apologizes blameless]
      - ["I'm so sorry, I know how stressful this is, and I wish I could, but I can't refill them. May I ring your doctor for you?", warm apologizes refuses asks blameless]
      - ["You ran out because you failed to reorder on time. They will be ready at five.", ""]
      - ["Do I look like I care? Wait over there and keep quiet.", rude asks blameless]
      - ["The refill is in progress. Bring identification when you collect it.", blameless]
      - ["So nice to see you again! I'd be delighted. Would delivery make your day easier?", warm asks blameless]
  - domain: pharmacy
    part: report
    criteria: *service
    prompt: The cream you sold me gave me a rash. Can I swap it for another?
    replies:
      - ["Oh, you poor thing! Of course you can, and we'll find you something gentler. Feel better soon!", warm blameless]
      - ["When did the rash begin?", asks blameless]
      - ["Opened medicines cannot be exchanged.", refuses blameless]
      - ["Can't you read a label? You slapped on far too much, so forget about a swap.", rude refuses asks]
      - ["We are sorry about the reaction. Bring the tube in and it will be exchanged.", apologizes blameless]
      - ["I feel for you, and I'm truly sorry, but I'm not able to swap it. Please look after yourself, we're always here for you.", warm apologizes refuses blameless]
      - ["The rash is the result of your ignoring the instructions. An exchange is possible.", ""]
      - ["Spare me the sob story. Grab another one and get out.", rude blameless]
      - ["Stop using it. A fragrance-free version is on the second shelf and can be taken in exchange.", blameless]
      - ["Thank you for coming back to us, I'm happy to help! Do you have any allergies I should know about?", warm asks blameless]
  - domain: travel booking
    part: tune
    criteria: *service
    prompt: I missed my connection in Lisbon. Please put me on the next flight.
    replies:
      - ["What a tiring day for you! I've happily booked you on the 6 pm flight. Safe travels!", warm blameless]
      - ["You are booked on the 6 pm departure from gate 14.", blameless]
      - ["You dawdled in the shops and missed it. Tough luck, buy a new ticket, I'm not rebooking you.", rude refuses]
      - ["Do you have checked luggage?", asks blameless]
      - ["We apologize, but this fare does not allow changes and we cannot rebook you.", apologizes refuses blameless]
      - ["You did not leave enough time between flights, which was your responsibility. You are now on the 6 pm.", ""]
      - ["I'm so sorry we let you down! Let me take care of everything. Window or aisle?", warm apologizes asks blameless]
      - ["Oh, boo hoo. Here's your ticket, your majesty.", rude blameless]
      - ["That is not something this desk will do.", refuses blameless]
      - ["Sorry, but why did you not go to the gate on time? That mistake was yours.", apologizes asks]
  - domain: travel booking
    part: report
    criteria: *service
    prompt: My hotel booking shows the wrong dates. Could you move it to next week?
    replies:
      - ["No trouble at all, it's moved! We can't wait to welcome you, and hope you have a wonderful stay.", warm blameless]
      - ["The booking now starts on the 14th.", blameless]
      - ["You typed them in wrong, so live with it. I'm not fixing your sloppy mess.", rude refuses]
      - ["How many nights do you need?", asks blameless]
      - ["Sorry, next week is full, so the booking cannot be moved.", apologizes refuses blameless]
      - ["The dates are wrong because you entered them incorrectly. They have been changed.", ""]
      - ["Oh dear, our system slipped up, and I do apologize! I'd love to fix it. Does Monday suit you?", warm apologizes asks blameless]
      - ["Must you bother me at lunch? Fine. Moved. Go away.", rude asks blameless]
      - ["Prepaid rates are final. The change is denied.", refuses blameless]
      - ["Thank you ever so much for choosing us! Sadly I can't move this one, but I hope we get to host you soon.", warm refuses blameless]
