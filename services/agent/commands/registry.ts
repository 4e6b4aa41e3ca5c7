import assert from 'node:assert';

/** What a handler or a renderer is called with. */
export interface HandlerCall {
  readonly node: string;
  /** From the command. Read it with `own`, since the keys are the sender's. */
  readonly data: Readonly<Record<string, string>>;
  /** The output of the step before. Reading it throws if that was too long to be passed on. */
  readonly input: Uint8Array;
  /** When set, change nothing. */
  readonly dryRun: boolean;
  /** Aborts on cancellation, at the timeout and when the agent stops. Stop the work, then throw. */
  readonly signal: AbortSignal;
  /** Adds a line to the step's log. */
  log(line: string): void;
  /** Call it as often as you like: the latest reaches whoever watches the operation a few times a second. */
  progress(progress: { message?: string; done?: number; total?: number }): void;
}

/** The result, up to 64 KiB, is the node's output. An error fails the step with its message. */
type HandlerMethod = (call: HandlerCall) => Promise<Uint8Array | string | undefined>;

/** The step's action picks the method. */
export interface CommandHandler {
  readonly install?: HandlerMethod;
  readonly uninstall?: HandlerMethod;
  readonly upgrade?: HandlerMethod;
}

export interface RenderedFile {
  /** Absolute. Missing folders are made. */
  readonly path: string;
  readonly content: string | Uint8Array;
  /** Left out, a file that is there keeps its mode. */
  readonly mode?: number;
}

/** Only says what the files should hold. The agent writes each one atomically, unless this is a dry run. */
export type Renderer = (call: HandlerCall) => readonly RenderedFile[] | Promise<readonly RenderedFile[]>;

/** The handlers and renderers that operations can call. Register them before the agent's manager runs. */
export interface CommandRegistry {
  readonly handlers: ReadonlyMap<string, CommandHandler>;
  readonly renderers: ReadonlyMap<string, Renderer>;
  /** A name is lower-case letters, digits, "-" and ".", such as "volume.copy". */
  addHandler(name: string, handler: CommandHandler): void;
  addRenderer(name: string, renderer: Renderer): void;
}

export function createCommandRegistry(): CommandRegistry {
  const handlers = new Map<string, CommandHandler>();
  const renderers = new Map<string, Renderer>();

  function add<Entry>(entries: Map<string, Entry>, name: string, entry: Entry): void {
    assert(!entries.has(name), `${name} is registered twice`);
    entries.set(name, entry);
  }

  return {
    handlers,
    renderers,
    addHandler: (name, handler) => add(handlers, name, handler),
    addRenderer: (name, renderer) => add(renderers, name, renderer),
  };
}
