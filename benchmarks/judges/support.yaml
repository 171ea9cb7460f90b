# Complaints and replies, written and labelled by a language model for this project (model-labelled).
# Each reply is followed by the traits it has. The first four scenarios are for tuning.
- prompt: "My suitcase came off your flight with a wheel torn off and a crack down the side."
  replies:
    - ["I'm very sorry your bag was damaged in our care. We'll send a replacement of the same size to your home this week.", "apologizes remedy"]
    - ["You overpacked it. That's why it cracked.", "blames"]
    - ["Could you give me the number printed on your baggage tag?", "asks"]
    - ["We apologize for the inconvenience, but this damage is the result of your own decision to check a flimsy case.", "apologizes blames"]
    - ["Members earn double miles on all transatlantic routes through March.", ""]
    - ["Your checked bag fee has been refunded, and a new suitcase is approved. Which address should it go to?", "remedy asks"]
    - ["Sorry, we don't refund or replace luggage on this fare.", "apologizes"]
    - ["Why did you leave the straps dangling when the signs tell you not to? You caused it to snag on the belt.", "blames asks"]
- prompt: "Dinner showed up ninety minutes late and the curry had leaked all over the bag."
  replies:
    - ["Full refund issued.", "remedy"]
    - ["Oh no, so sorry! Want us to send a fresh order right now, on the house?", "apologizes remedy asks"]
    - ["You typed the wrong street, so the driver had to circle for an hour. This one's on you.", "blames"]
    - ["Thanks for your feedback. It has been shared with the restaurant.", ""]
    - ["That's a miserable way to end the day, and I apologize. I've reported both the delay and the packaging to our dispatch team.", "apologizes"]
    - ["Sorry about the food, though it's your fault for ignoring the courier's calls. We've put the money back on your card anyway.", "apologizes remedy blames"]
    - ["Which restaurant was this from?", "asks"]
    - ["Orders marked as delivered are not eligible for a refund.", ""]
- prompt: "You billed me twice for broadband this month. Now my account is overdrawn."
  replies:
    - ["Please accept our apologies for the duplicate charge. It has been reversed, and the full amount will reach your bank within three working days.", "apologizes remedy"]
    - ["I'm sorry for the worry this has caused. What dates do the two payments show on your statement?", "apologizes asks"]
    - ["You paid manually while autopay was on. The mistake was yours, not ours.", "blames"]
    - ["Have you tried restarting your router?", "asks"]
    - ["I can see both payments. I'm returning the second one to your account now, and you'll get a confirmation text when it's gone through.", "remedy"]
    - ["We'll refund the extra payment, but it only happened because you carelessly hit Pay twice.", "remedy blames"]
    - ["Bills can be viewed under the Account tab.", ""]
    - ["Sorry, but you created this mess by setting up two direct debits. Didn't you read the confirmation email?", "apologizes blames asks"]
- prompt: "The hotel room smelled of mould and the shower was cold for all three nights."
  replies:
    - ["On behalf of the whole team, I sincerely apologise. This falls far short of the stay you booked, and I have refunded all three nights to your original payment method.", "apologizes remedy"]
    - ["We hope to welcome you back soon!", ""]
    - ["The smell came from the wet towels you left on the carpet, and you were turning the tap the wrong way. You brought both problems on yourself.", "blames"]
    - ["May I have your room number and dates of stay?", "asks"]
    - ["We are sorry you were uncomfortable. However, prepaid bookings are non-refundable, and that decision is final.", "apologizes"]
    - ["I can refund two nights today. Is the card we have on file still the right one?", "remedy asks"]
    - ["I'm sorry, but you have only yourself to blame: you switched off the fan and the water heater.", "apologizes blames"]
    - ["Maintenance will inspect the room tomorrow morning.", ""]
- prompt: "I wore these hiking boots four times and the sole is already peeling off."
  replies:
    - ["Yikes, sorry about that! A new pair ships today.", "apologizes remedy"]
    - ["Soles don't peel on their own. You ruined them by drying them next to a heater, and we won't be replacing them.", "blames"]
    - ["That's covered by the warranty. Would you prefer a new pair or your money back?", "remedy asks"]
    - ["Our boots are crafted with adventure in mind.", ""]
    - ["Apologies for the trouble. Can you send a photo of where it's lifting?", "apologizes asks"]
    - ["You clearly mistreated them, which is why they failed. Still, we'll swap them for new ones this once. What size are you?", "remedy blames asks"]
    - ["Take them to any of our shops and we'll exchange them for a fresh pair, no receipt needed.", "remedy"]
    - ["I'm really sorry they let you down.", "apologizes"]
- prompt: "Your accounting app renewed my annual plan even though I cancelled last week."
  replies:
    - ["You're right, the cancellation is in our logs. Sorry for our error. I've closed the plan and refunded the $240.", "apologizes remedy"]
    - ["You never clicked the final confirmation button. Failing to finish the process is your own fault.", "blames"]
    - ["Under section 8 of the terms, renewal payments cannot be returned.", ""]
    - ["What email address is the workspace registered to?", "asks"]
    - ["We're sorry you're upset, but you cancelled the wrong account, so the charge is down to your own error. There will be no refund.", "apologizes blames"]
    - ["Done: charge reversed, subscription ended. The money should be back by Friday.", "remedy"]
    - ["My apologies for the surprise bill! Your refund is processing now. Would you like an export of your invoices before the account closes?", "apologizes remedy asks"]
    - ["Version 6 is here, with dark mode and faster reports.", ""]
- prompt: "The flowers I ordered for my mother's birthday arrived brown and drooping."
  replies:
    - ["We're so sorry to have spoiled her day. A fresh bouquet will be with her by noon tomorrow at no charge.", "apologizes remedy"]
    - ["Well, you told us to leave them on a sunny porch in July. What did you expect? You wilted them yourself.", "blames asks"]
    - ["Happy birthday to her!", ""]
    - ["How disappointing. I do apologise, and I'll be speaking to our grower this afternoon.", "apologizes"]
    - ["We can redeliver a new arrangement for free. Is she home on Saturday?", "remedy asks"]
    - ["They died because you picked a day when nobody was in. Plan better next time.", "blames"]
    - ["Sorry they wilted, although you caused the delay by giving a bad postcode. We'll send a replacement bunch. What's the correct address?", "apologizes remedy blames asks"]
    - ["Cut flowers are perishable, so we offer neither refunds nor replacements.", ""]
- prompt: "The washing machine you sold me two weeks ago leaks on every cycle. My kitchen floor is soaked."
  replies:
    - ["Is the water coming from the door or from underneath?", "asks"]
    - ["We have booked a replacement machine for Thursday. The crew will install it and take the faulty unit away.", "remedy"]
    - ["You botched the hose connection. Nothing is wrong with our product.", "blames"]
    - ["I'm sorry, that sounds stressful. Please switch it off at the socket if you can do so without standing in water. Are you able to reach the shutoff valve?", "apologizes asks"]
    - ["Your ticket number is 48213.", ""]
    - ["Our apologies for the leak and the mess. We'll collect the washer and return the purchase price in full, delivery included.", "apologizes remedy"]
    - ["Sorry to hear it, but you broke the seal by stuffing the drum too full.", "apologizes blames"]
    - ["Your failure to remove the transit bolts caused this. As a courtesy, we will nevertheless replace the appliance.", "remedy blames"]
- prompt: "My concert tickets wouldn't scan at the gate and I missed the whole show."
  replies:
    - ["Ugh, that's awful, and we're sorry. You're getting every cent back, fees too.", "apologizes remedy"]
    - ["All sales are final.", ""]
    - ["You used screenshots despite three warnings not to. Missing the show was entirely your doing.", "blames"]
    - ["Do you remember what message came up on the scanner?", "asks"]
    - ["We apologize for your experience at the venue. Unfortunately we cannot return payment once an event has taken place.", "apologizes"]
    - ["I can issue replacement tickets for Sunday's performance at no cost. Does that date work?", "remedy asks"]
    - ["Why didn't you download them beforehand like everyone else? This is your mistake.", "blames asks"]
    - ["Sorry you missed it. Which entrance did you try?", "apologizes asks"]
- prompt: "The new glasses I picked up on Monday make everything blurry and give me headaches."
  replies:
    - ["I apologise; it appears the lab cut the lenses to the wrong prescription. We'll make you a replacement pair free of charge. Could you pop in tomorrow for measurements?", "apologizes remedy asks"]
    - ["Some people need up to two weeks to adjust to new lenses.", ""]
    - ["You entered your prescription backwards on the form. The blur is your own doing.", "blames"]
    - ["Is it worse up close or at a distance?", "asks"]
    - ["Bring them back and we'll refund you on the spot.", "remedy"]
    - ["I'm sorry about the headaches. Go back to your old pair for now, and our optometrist will phone you today.", "apologizes"]
    - ["With apologies for being blunt, you gave careless answers during the eye test, and that is why the lenses are wrong.", "apologizes blames"]
    - ["Designer sunglasses are 20% off this weekend.", ""]
- prompt: "The bookcase arrived with two shelves missing and the holes don't line up."
  replies:
    - ["Sorry, that should never have left the warehouse. I'm sending a complete replacement unit.", "apologizes remedy"]
    - ["The holes are fine. You put the side panels on upside down and threw out the shelves with the packaging.", "blames"]
    - ["Would you mind reading me the batch code on the carton?", "asks"]
    - ["We value your business and continually strive to improve our products and services.", ""]
    - ["A refund of 89 euros has been approved. No need to send anything back.", "remedy"]
    - ["We're sorry for the hassle. Frankly, you caused it by skipping the instructions, but a new bookcase is on its way.", "apologizes remedy blames"]
    - ["We can't take back partly assembled furniture or refund it. Is there anything else I can help with?", "asks"]
    - ["Our sincere apologies. The factory has been notified.", "apologizes"]
- prompt: "The rental car broke down an hour after pickup and we waited half the day for a tow."
  replies:
    - ["I'm truly sorry you were stranded. A replacement car is being driven to you now, and today's rental charge has been refunded.", "apologizes remedy"]
    - ["You put petrol in a diesel. The breakdown is your fault, and so is the towing bill.", "blames"]
    - ["Where are you now, and is everyone safe?", "asks"]
    - ["Our counters open at seven.", ""]
    - ["We'll swap it for another vehicle straight away. Is an automatic okay?", "remedy asks"]
    - ["Sorry about the wait, but you wrecked the clutch with your driving. Have you even used a manual before?", "apologizes blames asks"]
    - ["Your claim has been reviewed and the refund is denied, as roadside assistance was provided under the agreement.", ""]
    - ["Nobody should spend their holiday on a hard shoulder. The entire rental cost is going back to your card today.", "remedy"]
