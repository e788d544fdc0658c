// Light or dark: the system's choice, until the user makes one.

const KEY = "graphnest:theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "";
}

export function toggleTheme() {
  const current = localStorage.getItem(KEY) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(KEY, current === "dark" ? "light" : "dark");
  applyTheme();
}
