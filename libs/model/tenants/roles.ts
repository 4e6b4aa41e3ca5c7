/** Granted by a namespace's plan, or by an administrator. */
export const OPTIONAL_ROLES = [
  'exec-allow',
  'attach-allow',
  'portforward-allow',
  'autoscale-allow',
  'addon-management',
] as const;

/** An owner always has `view` and `base`. Every token has `view`, so one with that role alone can only read. */
export const ROLES = ['view', 'base', ...OPTIONAL_ROLES] as const;

export type Role = (typeof ROLES)[number];
