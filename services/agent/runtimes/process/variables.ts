import { before, SYSTEM_PATH } from '../../system/shell.ts';
import { StartError } from '../runtime.ts';

interface Carried {
  /** The environment for the shim and the steps after it. */
  readonly variables: Record<string, string>;
  /** The last step, which gives the command exactly its own environment. */
  readonly command: string[];
}

const carrierOf = (index: number): string => `BERTH_V${index}`;

/**
 * Values travel to the command under neutral names. As arguments, anyone could read them in `ps`. Under their own
 * names, PATH or LD_PRELOAD would act on the steps that still run as root, and a shell would drop a name like "a.b".
 */
export function carry(environment: ReadonlyMap<string, string>, envSplit: boolean): Carried {
  const names = [...environment.keys()];
  const values = [...environment.values()].map((value, index) => [carrierOf(index), value]);
  const variables = { PATH: SYSTEM_PATH, ...Object.fromEntries(values) };
  if (envSplit) {
    const assignments = names.map((name, index) => `'${name.replace(/['\\]/g, '\\$&')}'="\${${carrierOf(index)}}"`);
    return { variables, command: ['env', '-S', `-i -- ${assignments.join(' ')}`] };
  }
  const odd = names.find((name) => !/^[A-Za-z_]\w*$/.test(name));
  if (odd !== undefined) {
    const message = `the variable name ${JSON.stringify(odd)} needs an "env" with -S, which the node lacks`;
    throw new StartError('CreateContainerConfigError', message, { final: true });
  }
  const exports = names.map((name, index) => `${name}="$${carrierOf(index)}"`).join(' ');
  const carriers = names.map((_, index) => carrierOf(index)).join(' ');
  return { variables, command: before(`unset OLDPWD && export ${exports} && unset ${carriers}`) };
}

/** `env` would take a program with "=" in its name for one more variable. */
export function asProgram(command: readonly string[]): string[] {
  return command[0]?.includes('=') ? [...before(':'), ...command] : [...command];
}
