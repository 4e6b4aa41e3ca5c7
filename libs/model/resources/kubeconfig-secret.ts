/** The namespace of the Secrets that hold attached clusters' kubeconfigs. */
export const KUBECONFIG_NAMESPACE = 'berth-system';
export const KUBECONFIG_SECRET_TYPE = 'berth/kubeconfig';
export const KUBECONFIG_KEY = 'kubeconfig';
