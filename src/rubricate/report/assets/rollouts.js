"use strict";
// Strings become text nodes, so nothing that a rollout holds is ever parsed as markup.
const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat(Infinity).filter(Boolean)) made.append(child);
  return made;
};

// `pattern` finds what is to be marked, if anything is.
const groupCard = (group, rollouts, pattern) => {
  const fixed = (value) => (value === null ? "none" : value.toFixed(2));
  const marked = (text) => (pattern ? text.split(pattern).map((part, at) => (at % 2 ? element("mark", "", part) : part)) : text);
  const folded = (title, text) => {
    const made = element("details", "", element("summary", "role", title), element("p", "text", marked(text)));
    made.open = Boolean(made.querySelector("mark"));
    return made;
  };
  const verdict = (at, p) =>
    element("div", "verdict", element("span", "", marked(group.criteria[at][0]), ` (${+group.criteria[at][1].toFixed(2)})`), element("b", "", fixed(p)));

  const exchange = (call) =>
    element("div", "exchange",
      element("pre", "call", element("b", "", marked(call.name)), " ", marked(call.arguments)),
      element("pre", "result", call.result === undefined ? element("i", "quiet", "no result") : marked(call.result)),
    );

  const turns = (all, byTurn = {}) => {
    const own = all.filter((turn) => turn.role === "assistant");
    const made = element("div", "turns", all.map((turn) =>
      turn.role === "system"
        ? folded("system", turn.text)
        : element("div", "turn",
            all.length > 1 && element("div", "role", turn.role === "tool" ? "tool result" : turn.role),
            turn.thinking && folded("thinking", turn.thinking),
            turn.text && element("p", "text", marked(turn.text)),
            (turn.calls ?? []).map(exchange),
            own.includes(turn) && Object.entries(byTurn).map(([at, each]) => verdict(at, each[own.indexOf(turn)] ?? null)),
          ),
    ));
    // A long text scrolls, so bring its first match into view.
    requestAnimationFrame(() => (made.scrollTop = (made.querySelector("mark")?.offsetTop ?? 0) - 60));
    return made;
  };

  const rolloutCard = (rollout) =>
    element("div", "rollout",
      element("b", rollout.reward === null ? "bad" : "", rollout.reward === null ? "unscored" : `reward ${fixed(rollout.reward)}`),
      rollout.advantage !== null && element("span", "quiet", ` advantage ${fixed(rollout.advantage)}`),
      rollout.outcome !== null && element("span", "quiet", ` outcome ${fixed(rollout.outcome)}`),
      rollout.id && element("span", "quiet", " id ", marked(rollout.id)),
      rollout.has.map((at) => element("div", "", element("span", "tag", data.behaviours[at].name))),
      rollout.prompt && turns(rollout.prompt),
      turns(rollout.turns, rollout.byTurn),
      rollout.verdicts.map((p, at) => verdict(at, p)),
      rollout.remarks.map((text) => element("p", "quiet text", marked(text))),
    );

  const title = [group.step !== null && `Step ${group.step}`, group.split === "eval" && "evaluation", group.name && `group ${group.name}`];
  const acrossSteps = Object.assign(element("a", "quiet", "this prompt at every step"), { href: address.of("groups", { prompt: group.key }) });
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
