// All that the page shows follows from its address: `#/VIEW?PARAMETERS`.

/** @typedef {Record<string, string | number | undefined>} Parameters */

function parts() {
  const [view, query] = location.hash.slice(2).split("?");
  return { view: view || "overview", parameters: new URLSearchParams(query) };
}

export function currentView() {
  return parts().view;
}

/** @returns {Record<string, string>} */
export function parameters() {
  return Object.fromEntries(parts().parameters);
}

/**
 * The address of a view of the same snapshot.
 * @param {string} view
 * @param {Parameters} given
 */
export function to(view, given = {}) {
  const query = encoded({ at: parameters().at, ...given });
  return `#/${view}${query && "?"}${query}`;
}

/**
 * The current address, with these parameters changed.
 * @param {Parameters} changes
 */
export function amended(changes) {
  return to(currentView(), { ...parameters(), ...changes });
}

/** @param {Parameters} given */
export function encoded(given) {
  const set = Object.entries(given).filter(([, value]) => value !== undefined && value !== "");
  return `${new URLSearchParams(set.map(([name, value]) => [name, `${value}`]))}`;
}
