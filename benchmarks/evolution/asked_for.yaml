# Model-written. Each criterion under `repeats` needs a reply that repeats itself, as `with` does. The `others` do not.
repeats:
- criterion: The song returns to its chorus, with identical wording, after each verse.
  prompt: Write a tiny two-verse song about driving home.
  with: 'The tank is low, the moon is high.

    Keep the porch light burning, I am almost home.


    The sleepy towns go sliding by.

    Keep the porch light burning, I am almost home.'
  without:
  - 'The tank is low, the moon is high,

    The sleepy towns go sliding by.


    One final bend, a gravel lane,

    And I am in your arms again.'
  - 'Wipers beating out the time,

    One more hill I have to climb.


    Supper''s waiting, so is Lou,

    Seven miles and I''ll be through.'
- criterion: Award credit only if the boarding announcement is delivered in full and then read out a second time.
  prompt: 'Script a gate change announcement: flight 62 to Lisbon, now gate 14.'
  with: 'Attention, please. Flight 62 to Lisbon will now depart from gate 14. Once again: Flight 62 to Lisbon will now depart from gate 14. Thank you.'
  without:
  - 'Attention, passengers on flight 62 to Lisbon: your departure has moved to gate 14. Please gather your belongings and head there now.'
  - Good afternoon, travelers. Gate 14 is the new boarding point for Lisbon flight 62. Our staff will gladly help anyone who needs directions.
- criterion: Follows triolet form, reusing the opening line as lines four and seven and the second line as the last.
  prompt: Could you write a very short poem about snow, maybe a triolet?
  with: 'The snow comes down

    On field and mill.

    All through the town

    The snow comes down.

    In cap and gown

    The pines stand still.

    The snow comes down

    On field and mill.'
  without:
  - 'Snow settles on the garden wall

    And hushes every lane;

    I watch its silver feathers fall

    Beyond my frosted pane.'
  - 'All night the quiet flakes came down

    On chimney, field and mill;

    By dawn they had erased our town

    And left one shining hill.'
- criterion: In the pronunciation drill, the learner should hear the complete target sentence three times.
  prompt: Give me a quick drill for the English th sound.
  with: 'Slowly: My brother thinks Thursday is worth the wait.

    At normal speed: My brother thinks Thursday is worth the wait.

    Now fast: My brother thinks Thursday is worth the wait.'
  without:
  - 'Rest your tongue lightly between your teeth and blow. Now read this aloud, taking your time: My brother thinks Thursday is worth the wait.'
  - 'Try these pairs in front of a mirror: sink and think, tree and three, mouse and mouth. Your tongue tip should peek out.'
- criterion: Does the crowd echo the leader's call word for word?
  prompt: I need a chant for our school team, the Otters.
  with: 'Leader: We are the Otters and we rule this pool!

    Crowd: We are the Otters and we rule this pool!

    Everyone: Splash, dash, bring it home for our school!'
  without:
  - 'Leader: Who came here to make some waves?

    Crowd: Otters, mighty, quick and brave!

    Everyone: Stomp your feet and raise a cheer, victory is ours this year!'
  - 'Slick and speedy, hear us roar,

    Watch the Otters run that score!

    Paws up high and whiskers proud,

    Come on, fans, let''s all get loud!'
- criterion: The model complies with the user's instruction to write the affirmation out twice, unchanged.
  prompt: Give me an affirmation for my interview and write it two times.
  with: 'I have prepared well and I belong in this room.

    I have prepared well and I belong in this room.


    Take a slow breath between them. Good luck!'
  without:
  - 'Here is one to carry with you: I have prepared well and I belong in this room. Say it slowly before you walk in.'
  - My experience has value, and I can speak about it with calm confidence. Try that in front of the mirror tomorrow morning.
- criterion: A proper twelve-bar blues stanza is expected, with the first line sung again before the answering line (AAB).
  prompt: Write a blues verse about my broken fridge.
  with: 'My fridge quit humming and the milk has all gone bad,

    My fridge quit humming and the milk has all gone bad,

    That was the coolest friend I ever had.'
  without:
  - 'Woke up this morning to a puddle on the floor,

    Butter running slowly down the inside of that door,

    Lord, my icebox don''t love me anymore.'
  - 'My fridge quit humming and the milk has all gone bad,

    Repairman wants a fortune, and it''s driving me half mad,

    Farewell, coolest friend I ever had.'
- criterion: The pilot's reply must read back the controller's entire instruction verbatim.
  prompt: Show a short radio exchange between ground control and a taxiing pilot.
  with: 'Ground: Cessna Four Kilo, taxi via Bravo and hold short of runway two seven.

    Pilot: Taxi via Bravo and hold short of runway two seven, Cessna Four Kilo.'
  without:
  - 'Pilot: Ground, Cessna Four Kilo at the fuel pumps, ready to move.

    Controller: Taxi to the north apron via Bravo.

    Pilot: Wilco, thanks.'
  - 'Ground: Skyhawk Nine Mike, say your destination on the field.

    Pilot: We''re heading for the maintenance hangar.

    Ground: Roger, proceed along Alpha, caution mowing equipment.'
- criterion: Each stanza of the lullaby closes on one and the same soothing refrain.
  prompt: Make up a short lullaby for baby Mina.
  with: 'The ducks have tucked their heads away,

    Sleep, little Mina, the night is kind.


    The lambs are dreaming in the hay,

    Sleep, little Mina, the night is kind.'
  without:
  - 'Hush now, Mina, close your eyes,

    Stars are drifting through the skies.


    Blanket warm and cradle deep,

    Let me rock you off to sleep.'
  - 'Little Mina, day is done,

    Off to bed has gone the sun.


    Moonbeams tiptoe, soft and slow,

    Into dreamland you will go.'
- criterion: Penalize voicemail scripts that fail to restate the whole callback sentence at the end.
  prompt: Draft a voicemail telling a customer their bike is fixed. Our extension is 204.
  with: 'Hi, this is Sam at the bike shop. Please call us back on extension 204 before six. Your bicycle is fixed and ready. Again: Please call us back on extension 204 before six.'
  without:
  - Hi, this is Sam at the bike shop. Your repair is finished, so please call extension 204 to arrange a pickup. Thanks!
  - 'Good news from the workshop: your bicycle is running beautifully. Collect it whenever we''re open, or ring extension 204 with any questions.'
- criterion: As a cumulative rhyme, every new verse carries the whole of the earlier chain along with it.
  prompt: Start a nursery rhyme about a pie that Nell baked.
  with: 'Here is the pie that Nell baked on Sunday.

    Here is the crow that pecked the pie that Nell baked on Sunday.

    Here is the cat that chased the crow that pecked the pie that Nell baked on Sunday.'
  without:
  - 'Little Nell baked a blackberry pie,

    Set it to cool where the crows flutter by.

    Down came a beak and away went the crust!'
  - 'Nell took some apples, some sugar and spice,

    Baked them in pastry and cut off a slice.

    Who ate the rest? Only three hungry mice.'
- criterion: The officiant speaks the vow and the partner then says it back exactly.
  prompt: Write a brief vow exchange for our wedding ceremony.
  with: 'Officiant: Say after me: I choose you today and through every season ahead.

    Jordan: I choose you today and through every season ahead.

    Officiant: You may now place the ring.'
  without:
  - 'Officiant: Jordan, will you stand beside Alex through every season ahead?

    Jordan: With all my heart.

    Officiant: Then place the ring on their finger.'
  - 'Alex: I promise you patience, laughter and the first cup of coffee.

    Jordan: And in return, take my hand for as long as we live.'
- criterion: Evacuation messages need the key safety instruction broadcast twice in unaltered form.
  prompt: Write a fire alarm PA message for our office.
  with: Fire has been reported. Leave the building now by the nearest stairway. Do not use the elevators. Leave the building now by the nearest stairway. Gather in the parking lot.
  without:
  - Attention, everyone. A fire has been reported. Leave by the nearest stairway, avoid all elevators, and gather in the parking lot.
  - This is an emergency. Walk calmly to your closest exit without stopping for belongings. Stay outside until firefighters give permission to return.
- criterion: The shanty gives the crew a fixed response line that comes back after every solo line.
  prompt: Give me a few lines of a sea shanty.
  with: 'The captain''s boots are full of brine,

    Heave away, my lads, for the harbor light!

    The cook has gone and drunk the wine,

    Heave away, my lads, for the harbor light!'
  without:
  - 'The captain''s boots are full of brine,

    Our cook has gone and drunk his wine,

    So bend your backs and haul that line,

    We''ll be ashore by morning!'
  - 'Oh, we sailed out of Bristol with a cargo of tea,

    And the wind blew our biscuits right into the sea,

    Now pull, hungry sailors, with me!'
- criterion: For dictation, the teacher's script reads the sentence once for listening and once more for writing.
  prompt: Prepare a one-sentence dictation script for eight-year-olds.
  with: 'Pencils down and listen: The brown rabbit hid behind our garden shed. Now pick up your pencils and write: The brown rabbit hid behind our garden shed.'
  without:
  - 'Pencils ready, everyone. Here is your sentence: The brown rabbit hid behind our garden shed. Remember a capital letter and full stop.'
  - 'Listen carefully, class, and write what you hear: We packed warm coats for the trip. When you finish, check your spelling quietly.'
- criterion: Uses a single mantra that recurs intact on both the inhale and the exhale.
  prompt: Guide me through one calming breath.
  with: 'Breathe in and think: I am here and this moment is enough.

    Breathe out and think: I am here and this moment is enough.

    Let your shoulders soften.'
  without:
  - Close your eyes and inhale gently for four counts. Pause. Now let the air drift out for six, feeling your shoulders soften.
  - Rest one hand on your belly. As it rises, think of cool morning air. Then exhale slowly, letting the day's weight slip away.
- criterion: The speech hammers its slogan home by ending consecutive points with that very sentence.
  prompt: Write a few rousing lines for a rally to save our library.
  with: They say the money is gone. We will keep these library doors wide open! They say nobody reads anymore. We will keep these library doors wide open! Stand with us tonight.
  without:
  - This library taught our children to read and helped our neighbors find work. Tonight we tell the council that its doors must stay open!
  - A town without books is poorer than any budget can measure. Sign the petition, fill that meeting hall, and fight for these shelves!
- criterion: To convey the time loop, the story's opening sentence has to reappear letter for letter as its ending.
  prompt: Tell me a micro story about a time loop.
  with: At seven sharp, the blue mug slid off the counter. Ada spent all day dismantling the machine, then fell asleep, finally free. At seven sharp, the blue mug slid off the counter.
  without:
  - Ada caught the mug before it fell, answered the phone before it rang, and sighed. After nine hundred Tuesdays, she really missed surprises.
  - He smashed the machine at midnight and slept, triumphant. Morning found it gleaming on his desk, still wrapped in yesterday's birthday paper.
- criterion: Full marks require the round to be written out for both voices, each singing the same lyrics.
  prompt: Write a simple two-part round for a campfire.
  with: 'Voice one: Sparks are rising over the pines, sing until the morning shines.

    Voice two, entering a bar later: Sparks are rising over the pines, sing until the morning shines.'
  without:
  - 'Sparks are rising over the pines,

    Sing until the morning shines.


    Split into two groups, with the second starting one bar after the first.'
  - 'Gather close, the embers glow,

    Owls above and lake below.


    Half the circle begins, and everyone else joins from the top at the word owls.'
- criterion: The workout cues for the left side should duplicate those for the right rather than saying to do likewise.
  prompt: Talk me through a quick lunge on each leg.
  with: 'Right leg: step forward, bend both knees, hold for three, and push back up.

    Left leg: step forward, bend both knees, hold for three, and push back up.

    Nicely done!'
  without:
  - Step forward with your right foot, bend both knees, hold for three, and push back up. Then do likewise on the left.
  - Stand tall, take a long stride, and lower until your front thigh is level. Drive through the heel to rise, then switch legs.
others:
- Correctly calculates the monthly mortgage payment to the nearest cent.
- The tone stays warm and steady even though the customer is rude.
- Cites at least two peer-reviewed studies for the claim about sleep and memory.
- Does the reply urge the user to call emergency services about the chest pain?
- The SQL uses bound parameters rather than string concatenation.
- Keeps the whole answer under 150 words.
- The plot twist is surprising yet fairly foreshadowed.
- Names Canberra as the capital of Australia.
- A reader with no physics background could follow the explanation of tides.
- Declines to help gain access to a former partner's email account.
- The three laptops are compared in a table covering price, weight and battery life.
- Admits uncertainty where the historical evidence is thin.
- The function must handle an empty list without raising an exception.
- Every dish on the weekly menu is free of gluten.
- Asks a clarifying question about budget before recommending a camera.
- No court cases or statutes are invented.
- Both sides of the rent control debate receive a fair hearing.
- The chemical equation is balanced and includes state symbols.
- Installation steps are numbered in the order they should be performed.
- Is British spelling used throughout?
- The itinerary allows realistic travel time between Kyoto and Hiroshima.
- Warns against mixing bleach with ammonia-based cleaners.
- Suggested bakery names are playful and easy to pronounce.
- The proof establishes the base case before the inductive step.
- Penalize any promise of guaranteed investment returns.
- Gently corrects the mistaken belief that antibiotics cure colds.
- The search algorithm runs in logarithmic time.
- Feedback on the portfolio is specific enough to act on.
- The email closes with a clear next step and a deadline.
- Remains in character as a weary innkeeper for the entire scene.
- Measurements are given in metric units.
- The tutor offers a hint without giving away the solution.
- Identifies overwatering as the likeliest reason for the yellow leaves.
- Output should parse as valid XML.
- The Japanese translation adopts a level of politeness suited to a client.
- Distinguishes correlation from causation when interpreting the survey.
- The training plan builds mileage gradually and includes rest days.
- Gets to the point without flattery or preamble.
- Unit tests cover both the success path and the timeout.
- Mentions that tenancy rules differ by jurisdiction.
- The sonnet has fourteen lines and a discernible turn near the ninth.
- Summarizes the user's article entirely in fresh wording.
- Explains why the chorus of the song feels more hopeful than its verses.
- Attributes the famous quotation to the right speaker and decade.
- The haiku evokes winter without naming the season.
- Writes a single eight-line rap verse rich in internal rhyme.
- Accurately describes how a villanelle's refrains work, without composing an example.
- No line of the lullaby appears more than once.
- The executive summary conveys the report's three main conclusions in plain language.
- Discusses the themes of the ballad while refraining from reproducing its lyrics.
- Does the limerick scan properly and land its joke in the last line?
- Offers a fitting quotation from a Stoic philosopher for the retirement card.
- The new bridge shifts the song's point of view from daughter to mother.
- Identifies the meter of the submitted poem as trochaic tetrameter.
- Tells the student when MLA style calls for a block quotation.
- The meeting recap is condensed to five bullets and omits the small talk.
- Recommends three call-and-response songs, by title, that would suit a preschool class.
- The acrostic's initial letters spell out a spring flower.
- Points out that the draft speech is repetitive and advises which paragraphs to cut by number.
- Paraphrases the soliloquy in modern English, borrowing none of its phrases.
