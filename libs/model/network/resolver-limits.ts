/** What a pod's resolv.conf may hold, as in Kubernetes. Lengths are in characters. */
export const resolverLimits = { nameservers: 3, searches: 32, searchLength: 253, searchLineLength: 2048 };
