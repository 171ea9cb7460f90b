"use strict";
// The page's search. `--search`, in report/search.py, reads the same texts by the same rules.

const asLogged = ({ text, thinking = "", logged = [text] }) =>
  logged.length === 1 ? logged[0] : logged[0] + thinking + logged[1] + text + logged[2];

// Finds a text in any case, however its words are spaced, and whether or not JSON has escaped it.
const searchFor = (typed) => {
  // Within a tool's arguments, a line break is written as an escape.
  const SPACE = String.raw`(?:\s|\\[nrt])`;
  const JSON_PUNCTUATION = /[{}[\]:,]/;
  const ESCAPES = /(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+/g;
  const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const unescaped = (text) => text.replace(ESCAPES, (escapes) => JSON.parse(`"${escapes}"`));

  const spellings = (character) => {
    const asCode = (unit) => "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0");
    const escape = JSON.stringify(character).slice(1, -1).replace(/[^ -~]/g, asCode);
    return escape === character ? literal(character) : `(?:${literal(escape)}|${literal(character)})`;
  };

  // Spacing is free beside JSON's punctuation. Elsewhere, a space stands for any white space.
  const patternOf = (text) => {
    let pattern = "";
    let previous = "";
    for (const [, space, character] of text.matchAll(/( *)([^ ])/gu)) {
      if (previous && JSON_PUNCTUATION.test(previous + character)) pattern += `${SPACE}*`;
      else if (previous && space) pattern += `${SPACE}+`;
      pattern += spellings(character);
      previous = character;
    }
    // An escaped space leaves nothing to look for, and an empty pattern would match everywhere.
    return pattern || "(?!)";
  };

  const text = typed.trim().replace(/\s+/g, " ");
  // In a log of JSON lines, a tool's arguments are escaped twice.
  const readings = new Set([text, unescaped(text), unescaped(unescaped(text))]);
  const source = [...readings].map(patternOf).join("|");
  const pattern = new RegExp(source, "iu");

  const textsOfCall = (call) => [`${call.name} ${call.arguments}`, call.result];
  const textsOfTurn = (turn) => [turn.text, turn.thinking, turn.logged && asLogged(turn), ...(turn.calls ?? []).flatMap(textsOfCall)];
  const isIn = (texts, turns) => [...texts, ...turns.flatMap(textsOfTurn)].some((held) => held && pattern.test(held));
  return {
    source,
    rolloutsIn(group) {
      if (text === group.key || isIn([group.name, ...group.own], group.prompt)) return group.rollouts;
      return group.rollouts.filter((rollout) => isIn([rollout.id, ...rollout.remarks], [...(rollout.prompt ?? []), ...rollout.turns]));
    },
  };
};
