/** Whether this node may write to the replicated volumes whose primary copy it has. Volumes are named by uid. */
export interface VolumeLeases {
  /** Whether a capture of it may be served: it needs no lease, or the watchdog enforces the one that it needs. */
  isGuarded(id: string): boolean;
  /** Whether the copy here was the primary one, and another has taken its place. No pod is given it. */
  isSuperseded(id: string): boolean;
  /** The ids of the requested fences for which this node has stopped every pod, and will start none. */
  stoppedFor(): string[];
  /** How long a primary's node has been silent here. Under Automatic it is heard every second. */
  silentMs(node: string): number;
  /** Calls `listener` whenever one of the first three may answer differently. */
  onChange(listener: () => void): void;
  /** Call it when the PodSnapshot has changed, before any pod hears of that. */
  follow(): void;
  /** Waits a few seconds at most for `checkUsable` to pass. */
  untilUsable(id: string): Promise<void>;
  /** Fails with the reason why no pod may be given the volume now. */
  checkUsable(id: string): void;
  /**
   * Call it with the volume's lock held, before it is attached for pods. If its writes were stopped and may go on, it is
   * detached. False means that they stay stopped, and that it must be left as it is.
   */
  resume(id: string): Promise<boolean>;
  /** Call it once the volume is attached for pods. */
  noteAttached(id: string): void;
  /** Call it just before a run of a pod starts, once `runsOf` shows it. Returns why it may not, if it may not. */
  admitRun(podUid: string): string | undefined;
  /** Why the pod's runs are being killed, if they are. */
  stopCauseOf(podUid: string): string | undefined;
}

/** What leases need of the node's pods. */
export interface PodRuns {
  /** The marks of the pod's runs that are starting or have not been seen to end. Undefined while that is not known. */
  runsOf(podUid: string): string[] | undefined;
  /** Has the runtimes kill those runs, with no grace. */
  killRuns(podUid: string): void;
  /** Whether runs may be an engine's containers, and not the agent's own descendants. */
  hasEngine(): boolean;
}
