import { sharedValue } from '../shared-value.ts';

const KEY = 'berth.session';

export interface BrowserSession {
  /** Empty when signed out. */
  readonly token: string;
  /** Why the user was signed out, if not by choice. */
  readonly notice?: string;
}

// Not a cookie, which the browser would also send to apps on this machine's other ports.
const stored = (): BrowserSession => ({ token: localStorage.getItem(KEY) ?? '' });

export const session = sharedValue(stored());

export function setSession(next: BrowserSession): void {
  if (next.token) localStorage.setItem(KEY, next.token);
  else localStorage.removeItem(KEY);
  session.set(next);
}

addEventListener('storage', ({ key }) => key === KEY && session.set(stored()));
