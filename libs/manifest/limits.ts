const MIB = 1024 * 1024;

/** Past any of these, input is refused at once. docs/manifests.md states them. */
export const limits = {
  fileBytes: 32 * MIB,
  documentBytes: 8 * MIB,
  nestingDepth: 64,
  /** Values that the aliases of one document may add to it. */
  aliasedValues: 100_000,
  replicas: 100_000,
  configBytes: MIB,
  annotationBytes: 256 * 1024,
} as const;
