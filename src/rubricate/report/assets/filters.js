"use strict";
{
  const PAGE = 10;
  const form = document.getElementById("filters");
  const list = document.getElementById("list");
  const more = document.getElementById("more");
  const fields = [...form.elements].filter((field) => field.name);
  let matches = [];
  let pattern = null;
  let listed = null;
  let typingIn = null;

  const isWanted = (group, wanted) => {
    // The command did not ask for such a group, so only a link leads to it.
    if (group.isOnlyLinked && !(wanted.group || wanted.has || wanted.prompt || wanted.id)) return false;
    if (wanted.group && group.id !== Number(wanted.group)) return false;
    if (wanted.prompt && group.key !== wanted.prompt) return false;
    if (wanted.id && !group.promptIds.includes(wanted.id)) return false;
    return group.step >= (wanted.first || 0) && group.step <= (wanted.last || Infinity);
  };

  const matching = (group, wanted, search) => {
    const at = group.criteria.findIndex(([text]) => text === data.curves.shared[wanted.criterion]);
    // A graded penalty is incurred by any failure.
    const isMet = (p) => (group.criteria[at][2] ? p > 0 : p >= 0.5);
    const has = (each) => (wanted.has === "unscored" ? each.reward === null : each.has.some((n) => data.behaviours[n].name === wanted.has));
    return (search ? search.rolloutsIn(group) : group.rollouts).filter(
      (rollout) =>
        (!wanted.criterion || (at >= 0 && rollout.verdicts[at] !== null && isMet(rollout.verdicts[at]) === (wanted.met !== "no"))) &&
        (!wanted.has || has(rollout)) &&
        (!wanted.rollout || rollout.at === Number(wanted.rollout)),
    );
  };

  // Groups go by the first of their matching rollouts. An unscored rollout is neither low nor high, and comes last.
  const sorted = (found, order) => {
    if (!order) return found;
    const sign = order === "lowest" ? 1 : -1;
    const byReward = (a, b) => (a.reward === null) - (b.reward === null) || sign * (a.reward - b.reward);
    const sortedWithin = found.map(({ group, rollouts }) => ({ group, rollouts: [...rollouts].sort(byReward) }));
    return sortedWithin.sort((a, b) => byReward(a.rollouts[0], b.rollouts[0]));
  };

  const wordsOf = (behaviour) => {
    const phrases = (behaviour?.telltales ?? []).map((text) => text.match(/[\p{L}\p{M}\p{N}]+/gu)).filter(Boolean);
    return phrases.map((words) => words.join("[^\\p{L}\\p{N}]{0,5}")).join("|");
  };

  const summary = (wanted) => {
    const count = matches.reduce((sum, match) => sum + match.rollouts.length, 0);
    const groups = data.groups.filter((group) => !group.isOnlyLinked || isWanted(group, wanted)).length;
    let said = `${count} ${count === 1 ? "rollout matches" : "rollouts match"}, in ${matches.length} of the page's ${groups} groups`;
    if (wanted.prompt) said += ", all of one prompt";
    if (wanted.id) said += `, all with the id “${wanted.id}”`;
    if (wanted.has === "unscored" && count < data.unscored) said += `. The whole run has ${data.unscored} unscored`;
    return `${said}.`;
  };

  const showUpTo = (count) => {
    const cards = matches.slice(list.children.length, count).map(({ group, rollouts }) => groupCard(group, rollouts, pattern));
    list.append(...cards);
    cards.forEach(revealMatches);
    more.hidden = list.children.length >= matches.length;
  };

  const filter = () => {
    const wanted = address.read().filters;
    if (listed === JSON.stringify(wanted)) return;
    listed = JSON.stringify(wanted);
    const search = wanted.text?.trim() && searchFor(wanted.text);
    const source = search ? search.source : wordsOf(data.behaviours.find((each) => each.name === wanted.has));
    pattern = source && new RegExp(`(${source})`, "iu");
    const groups = data.groups.filter((group) => isWanted(group, wanted));
    const found = groups.map((group) => ({ group, rollouts: matching(group, wanted, search) }));
    matches = sorted(found.filter((match) => match.rollouts.length), wanted.order);
    document.getElementById("matches").textContent = summary(wanted);
    list.replaceChildren();
    showUpTo(PAGE);
  };

  const restore = () => {
    const { filters } = address.read();
    for (const field of fields) field.value = filters[field.name] ?? "";
    typingIn = null;
    filter();
    if (!history.state) return address.scroll();
    showUpTo(history.state.groups);
    place.restore(history.state);
  };

  // Typing one value is one entry in the browser's history.
  form.addEventListener("input", ({ target }) => {
    const hash = address.of("groups", Object.fromEntries(new FormData(form)));
    if (target === typingIn) history.replaceState(null, "", hash);
    else address.leave(hash);
    typingIn = target.tagName === "INPUT" ? target : null;
    filter();
  });
  form.addEventListener("focusout", () => (typingIn = null));
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => showUpTo(list.children.length + PAGE));
  addEventListener("popstate", restore);
  restore();
}
