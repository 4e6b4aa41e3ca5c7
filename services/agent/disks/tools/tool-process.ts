import type { Readable, Writable } from 'node:stream';

export interface FileToolOptions {
  /** The tool's working directory. The tool may be unable to see anything outside it. */
  readonly folder: string;
  readonly signal?: AbortSignal;
  /** Runs it as the agent's own user, even where it could run as root through the container engine. */
  readonly asAgent?: boolean;
}

export interface ToolExit {
  /** Null if a signal ended it. */
  readonly code: number | null;
  readonly stderr: string;
}

export interface FileTool {
  readonly stdin: Writable;
  readonly stdout: Readable;
  /** Fails only if it could not be started. */
  readonly ended: Promise<ToolExit>;
}
