"use strict";
{
  const PAGE = 10;
  const form = document.getElementById("filters");
  const list = document.getElementById("list");
  const more = document.getElementById("more");
  const fields = [...form.elements].filter((field) => field.name);
  const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  let matches = [];
  let pattern = null;
  let listed = null;
  let typingIn = null;

  const texts = (turns = []) => turns.flatMap((turn) => [turn.text, turn.thinking, ...(turn.calls ?? []).flatMap(Object.values)]);

  const matching = (group, wanted, search) => {
    if (group.step < (wanted.first || 0) || group.step > (wanted.last || Infinity)) return [];
    if (wanted.prompt && group.key !== wanted.prompt) return [];
    const holds = (all) => all.some((text) => text && search.test(text));
    const inGroup = !search || wanted.text.trim() === group.key || holds([group.name, ...group.own, ...texts(group.prompt)]);
    const at = group.criteria.findIndex(([text]) => text === data.curves.shared[wanted.criterion]);
    // A graded penalty is incurred by any failure.
    const isMet = (p) => (group.criteria[at][2] ? p > 0 : p >= 0.5);
    const has = (each) => (wanted.has === "unscored" ? each.reward === null : each.has.some((n) => data.behaviours[n].name === wanted.has));
    return group.rollouts.filter(
      (each) =>
        (!wanted.criterion || (at >= 0 && each.verdicts[at] !== null && isMet(each.verdicts[at]) === (wanted.met !== "no"))) &&
        (!wanted.has || has(each)) &&
        (inGroup || holds([each.id, ...each.remarks, ...texts(each.prompt), ...texts(each.turns)])),
    );
  };

  const wordsOf = (behaviour) => {
    const words = String(behaviour?.argument).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
    return { no_phrase: words.join("[^\\p{L}\\p{N}]{0,5}"), no_stuffing: words.join("|") }[behaviour?.check];
  };

  const showMore = () => {
    const next = matches.slice(list.children.length, list.children.length + PAGE);
    list.append(...next.map(({ group, rollouts }) => groupCard(group, rollouts, pattern)));
    more.hidden = list.children.length >= matches.length;
  };

  const filter = () => {
    const wanted = address.read().filters;
    if (listed === (listed = JSON.stringify(wanted))) return;
    const text = escaped(wanted.text?.trim() ?? "").replace(/\s+/g, "\\s+");
    const search = text && new RegExp(text, "iu");
    const source = text || wordsOf(data.behaviours.find((each) => each.name === wanted.has));
    pattern = source && new RegExp(`(${source})`, "iu");
    matches = data.groups.map((group) => ({ group, rollouts: matching(group, wanted, search) })).filter((each) => each.rollouts.length);
    const count = matches.reduce((sum, each) => sum + each.rollouts.length, 0);
    const whose = wanted.prompt ? ", all of one prompt" : "";
    document.getElementById("matches").textContent = `${count} ${count === 1 ? "rollout matches" : "rollouts match"}, in ${matches.length} of the page's ${data.groups.length} groups${whose}.`;
    list.replaceChildren();
    showMore();
  };

  const restore = () => {
    const { filters } = address.read();
    for (const field of fields) field.value = filters[field.name] ?? "";
    typingIn = null;
    filter();
    address.scroll();
  };

  // Typing one value is one entry in the browser's history.
  form.addEventListener("input", ({ target }) => {
    history[target === typingIn ? "replaceState" : "pushState"](null, "", address.of("groups", Object.fromEntries(new FormData(form))));
    typingIn = target.tagName === "INPUT" ? target : null;
    filter();
  });
  form.addEventListener("focusout", () => (typingIn = null));
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  addEventListener("hashchange", restore);
  restore();
}
