/** A node has one credential, so joining again revokes the last. */
export const nodeCredentialKey = (node: string): string => `node/${node}`;
