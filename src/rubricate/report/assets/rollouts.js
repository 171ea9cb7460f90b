"use strict";
// Strings become text nodes, so nothing that a rollout holds is ever parsed as markup.
const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat(Infinity).filter(Boolean)) made.append(child);
  return made;
};

// Scrolls each box in a card to its first match. The inner boxes go first, since that moves their matches.
const revealMatches = (card) => {
  for (const box of [...card.querySelectorAll(".scrolls")].reverse()) {
    const match = box.querySelector("mark");
    if (match) box.scrollTop += match.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 3;
  }
};

// An id that comes back at another step names the task, however its prompt is worded. Otherwise the text has to do.
const filterForPrompt = (group) => {
  const comesBack = (id) => data.groups.some((other) => other.step !== group.step && other.promptIds.includes(id));
  const id = group.promptIds.find(comesBack);
  return id ? { id } : { prompt: group.key };
};

// `pattern` finds what is to be marked, if anything is.
const groupCard = (group, rollouts, pattern) => {
  const moreDigits = digitsToTellApart(group.rollouts.map((rollout) => rollout.reward).filter((reward) => reward !== null));
  const holdsMatch = (text) => Boolean(pattern && text && pattern.test(text));
  const marked = (text) => (pattern ? text.split(pattern).map((part, at) => (at % 2 ? element("mark", "", part) : part)) : text);
  const folded = (title, text) => {
    const made = element("details", "", element("summary", "role", title), element("p", "text", marked(text)));
    made.open = Boolean(made.querySelector("mark"));
    return made;
  };
  const whose = (rollout, at) =>
    rollout.byStudent?.includes(at) ? " by the student" : rollout.guesses?.[at] !== undefined && ` the student said ${readable(rollout.guesses[at])}`;
  const verdict = (at, p, source = false) =>
    element("div", "verdict", element("span", "", marked(group.criteria[at][0]), ` (${Number(readable(group.criteria[at][1]))})`, source && element("i", "quiet", source)), element("b", "", readable(p)));

  const pictures = (digests = []) =>
    digests.map((digest) =>
      data.images[digest]
        ? Object.assign(element("img", "picture"), { src: data.images[digest], alt: "An image in the conversation" })
        : element("i", "quiet", "(an image that this page does not hold)"),
    );

  const exchange = (call) => {
    const whole = `${call.name} ${call.arguments}`;
    return element("div", "exchange",
      element("pre", "call scrolls", holdsMatch(whole) ? marked(whole) : [element("b", "", call.name), " ", call.arguments]),
      element("pre", "result scrolls", call.result === undefined ? element("i", "quiet", "no result") : marked(call.result), pictures(call.images)),
    );
  };

  // A match may take in the marks around the thinking, which are not otherwise shown.
  const matchesOnlyAsLogged = (turn) => holdsMatch(asLogged(turn)) && !holdsMatch(turn.text) && !holdsMatch(turn.thinking);

  const turns = (all, byTurn = {}) => {
    const own = all.filter((turn) => turn.role === "assistant");
    return element("div", "turns scrolls", all.map((turn) =>
      turn.role === "system"
        ? [folded("system", turn.text), pictures(turn.images)]
        : element("div", "turn",
            all.length > 1 && element("div", "role", turn.role === "tool" ? "tool result" : turn.role),
            turn.thinking && folded("thinking", turn.thinking),
            pictures(turn.images),
            turn.text && element("p", "text", marked(turn.text)),
            matchesOnlyAsLogged(turn) && folded("as logged", asLogged(turn)),
            (turn.calls ?? []).map(exchange),
            own.includes(turn) && Object.entries(byTurn).map(([at, each]) => verdict(at, each[own.indexOf(turn)] ?? null)),
          ),
    ));
  };

  const rolloutCard = (rollout) =>
    element("div", "rollout",
      element("b", rollout.reward === null ? "bad" : "", rollout.reward === null ? "unscored" : `reward ${readable(rollout.reward, moreDigits)}`),
      rollout.advantage !== null && element("span", "quiet", ` advantage ${rollout.advantage.toFixed(2)}`),
      rollout.outcome !== null && element("span", "quiet", ` outcome ${readable(rollout.outcome)}`),
      rollout.id && element("span", "quiet", " id ", marked(rollout.id)),
      rollout.has.map((at) => element("div", "", element("span", "tag", data.behaviours[at].name))),
      rollout.prompt && turns(rollout.prompt),
      turns(rollout.turns, rollout.byTurn),
      rollout.verdicts.map((p, at) => verdict(at, p, whose(rollout, at))),
      rollout.remarks.map((text) => element("p", "quiet text", marked(text))),
    );

  const title = [group.step !== null && `Step ${group.step}`, group.split === "eval" && "evaluation", group.name && `group ${group.name}`];
  const acrossSteps = Object.assign(element("a", "quiet", "this prompt at every step"), { href: address.of("groups", filterForPrompt(group)) });
  const isAgent = group.rollouts.some((rollout) => rollout.turns.length > 1 || rollout.turns[0]?.calls);
  return element("article", "card group",
    element("h3", "", marked(title.filter(Boolean).join(", ") || "Group"),
      rollouts.length < group.size && element("span", "quiet", ` ${rollouts.length} of ${group.size} rollouts`),
      group.step !== null && [" ", acrossSteps],
    ),
    turns(group.prompt),
    element("div", isAgent ? "rollouts wide" : "rollouts", rollouts.map(rolloutCard)),
  );
};
