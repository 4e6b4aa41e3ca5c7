export interface ClusterClient {
  close(): void;
}

/** Clients of attached clusters, by cluster name. They outlive a term, but not the process. */
export interface ClusterClients<Held extends ClusterClient> {
  /** Closes the client it replaces. */
  add(cluster: string, client: Held): void;
  get(cluster: string): Held | undefined;
  /** Closes the client. An unknown name does nothing. */
  remove(cluster: string): void;
  names(): string[];
}

export function createClusterClients<Held extends ClusterClient>(): ClusterClients<Held> {
  const clients = new Map<string, Held>();
  return {
    add(cluster, client) {
      const replaced = clients.get(cluster);
      clients.set(cluster, client);
      if (replaced !== client) replaced?.close();
    },
    get: (cluster) => clients.get(cluster),
    remove(cluster) {
      const removed = clients.get(cluster);
      clients.delete(cluster);
      removed?.close();
    },
    names: () => [...clients.keys()],
  };
}
