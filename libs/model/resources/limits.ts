const MIB = 1024 * 1024;

/** Past any of these, input is refused at once. docs/limits.md states them. */
export const limits = {
  fileBytes: 16 * MIB,
  patchBytes: 3 * MIB,
  nestingDepth: 64,
  /** What the aliases of one file may add to it, were they written out. */
  aliasedBytes: 8 * MIB,
  replicas: 100_000,
  configBytes: MIB,
  annotationBytes: 256 * 1024,
} as const;
