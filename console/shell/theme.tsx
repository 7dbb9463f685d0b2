import type { VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Icon } from "../ui/icon.js";

const STORED_THEME = "errand.theme";
const NEXT = { system: "light", light: "dark", dark: "system" } as const;

type Theme = keyof typeof NEXT;

export function ThemeButton(): VNode {
  const stored = localStorage.getItem(STORED_THEME);
  const [theme, setTheme] = useState<Theme>(stored === "light" || stored === "dark" ? stored : "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(STORED_THEME, theme);
  }, [theme]);
  const label = `Theme: ${theme}`;
  return (
    <button type="button" class="quiet square" aria-label={label} title={label} onClick={() => setTheme(NEXT[theme])}>
      <Icon name={theme} />
    </button>
  );
}
