// What the page shows is in its address: #NAMESPACE/RUN for a job, or #/PAGE?PARAMETERS.

const PAGES = ["fleet", "history", "usage", "schedule"];
const listeners = [];

export function route() {
  const [path, query] = location.hash.slice(1).split("?");
  const params = Object.fromEntries(new URLSearchParams(query));
  if (!path.startsWith("/")) return { page: "jobs", params, run: path };
  return { page: PAGES.find((page) => path === `/${page}`) ?? "jobs", params, run: "" };
}

export function link(page, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${page}${query && `?${query}`}`;
}

// Steps that `replace` each other are undone by one Back.
export function go(address, { replace = false } = {}) {
  if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", address);
  announce();
}

export const onRoute = (listener) => listeners.push(listener);

export const announce = () => listeners.forEach((listener) => listener(route()));

addEventListener("hashchange", announce);
