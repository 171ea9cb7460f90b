"use strict";
const data = JSON.parse(document.getElementById("data").textContent);

// The address is "#section?filters". It holds the whole view, so that it can be copied, and Back works.
const address = {
  read() {
    const [section, ...query] = location.hash.slice(1).split("?");
    return { section, filters: Object.fromEntries(new URLSearchParams(query.join("?"))) };
  },
  of(section, filters = address.read().filters) {
    const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value !== "" && value != null)));
    return `#${section}${query && "?"}${query}`;
  },
  go(section, filters) {
    address.leave(address.of(section, filters));
    dispatchEvent(new PopStateEvent("popstate"));
  },
  // Starts a new entry in the browser's history, and keeps the reader's place with the last one.
  leave(hash) {
    place.keep();
    if (hash === location.hash) history.replaceState(null, "");
    else history.pushState(null, "", hash);
  },
  scroll() {
    const target = document.getElementById(address.read().section);
    if (!target) return;
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  },
};

// Where the reader is: how many groups are listed, what is unfolded, and how far the page and its boxes are scrolled.
const place = {
  folds: () => [...document.querySelectorAll("details")],
  boxes: () => [...document.querySelectorAll(".scrolls")],
  keep() {
    const groups = document.getElementById("list").children.length;
    const unfolded = place.folds().map((fold) => fold.open);
    const scrolled = place.boxes().map((box) => box.scrollTop);
    history.replaceState({ groups, unfolded, scrolled, top: scrollY }, "");
  },
  // The groups have to be listed first.
  restore({ unfolded, scrolled, top }) {
    place.folds().forEach((fold, at) => (fold.open = unfolded[at]));
    place.boxes().forEach((box, at) => (box.scrollTop = scrolled[at]));
    scrollTo(0, top);
  },
};

// The browser would restore the place before the groups are listed again.
history.scrollRestoration = "manual";
{
  // Back and a reload give no warning, so the place is also kept whenever the reader comes to rest.
  const REST_MS = 150;
  let timer;
  const keepSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(place.keep, REST_MS);
  };
  for (const name of ["scroll", "toggle"]) addEventListener(name, keepSoon, { capture: true });
}

// A link with no filters of its own keeps those in force.
document.addEventListener("click", (event) => {
  const [section, query] = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1).split("?") ?? [];
  if (!section || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  address.go(section, query === undefined ? undefined : Object.fromEntries(new URLSearchParams(query)));
});
