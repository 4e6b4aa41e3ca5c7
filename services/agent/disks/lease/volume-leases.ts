/** Whether this node may write to the replicated volumes whose primary copy it has. Volumes are named by uid. */
export interface VolumeLeases {
  /** Whether a capture of it may be served: it needs no lease, or the watchdog enforces the one that it needs. */
  isGuarded(id: string): boolean;
  /** Whether the copy here was the primary one, and another has taken its place. No pod is given it again. */
  isSuperseded(id: string): boolean;
  /** The ids of the requested fences for which this node has stopped every pod, and will start none. */
  stoppedFor(): string[];
  /** How long a primary's node has been silent here. Under Automatic it is heard every second. */
  silentMs(node: string): number;
  /** Calls `listener` whenever one of the first three may answer differently. */
  onChange(listener: () => void): void;
}
