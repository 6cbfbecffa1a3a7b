// Light or dark. It follows the system until the user chooses otherwise.

const THEME = "towline theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

export function switchTheme() {
  const systems = systemIsDark.matches ? "dark" : "light";
  const other = (localStorage.getItem(THEME) ?? systems) === "dark" ? "light" : "dark";
  if (other === systems) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}
