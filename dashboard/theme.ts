import { sharedValue } from './shared-value.ts';

export const THEMES = ['Auto', 'Light', 'Dark'] as const;
type Theme = (typeof THEMES)[number];

const KEY = 'berth.theme';

export const theme = sharedValue<Theme>('Auto');

export function chooseTheme(chosen: Theme): void {
  localStorage.setItem(KEY, chosen);
  document.documentElement.dataset.theme = chosen;
  theme.set(chosen);
}

export function restoreTheme(): void {
  chooseTheme(THEMES.find((each) => each === localStorage.getItem(KEY)) ?? 'Auto');
}
