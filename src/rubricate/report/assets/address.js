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
    location.hash = address.of(section, filters);
    address.scroll();
  },
  scroll() {
    const target = document.getElementById(address.read().section);
    if (!target) return;
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  },
};

// A link with no filters of its own keeps those in force.
document.addEventListener("click", (event) => {
  const [section, query] = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1).split("?") ?? [];
  if (!section || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  address.go(section, query === undefined ? undefined : Object.fromEntries(new URLSearchParams(query)));
});
