"use strict";
// Two decimals, or three significant digits for a small value, as in core/digits.py. `more` adds digits.
const readable = (value, more = 0) => {
  if (value === null) return "none";
  // Anything smaller is what floating-point arithmetic leaves of 0.
  const size = Math.abs(Number(value.toFixed(12)));
  if (size === 0) return "0.00";
  return size >= 0.1 ? value.toFixed(2 + more) : String(Number(value.toPrecision(3 + more)));
};

// How many more digits it takes to tell the lowest of some values from the highest.
const digitsToTellApart = (values) => {
  const ends = [Math.min(...values), Math.max(...values)];
  return [0, 1, 2, 3].find((more) => readable(ends[0], more) !== readable(ends[1], more)) ?? 0;
};
