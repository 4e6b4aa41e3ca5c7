import { runTool } from '../../services/agent/system/shell.ts';
import { createNamespace, type Namespace } from '../../test/heavy/network/namespaces.ts';

export interface Machine extends Namespace {
  readonly address: string;
}

/** Network namespaces on one bridge. They end with the benchmark's own. */
export interface Lan {
  add(name: string): Promise<Machine>;
}

const PREFIX = '192.168.77.';

export const isOnLan = (address: string): boolean => address.startsWith(PREFIX);

const ip = (...lines: string[]): Promise<string> => runTool(['ip', '-batch', '-'], `${lines.join('\n')}\n`);

export async function createLan(): Promise<Lan> {
  await ip('link add lan up type bridge', `address add ${PREFIX}1/24 dev lan`);
  let lastHost = 1;
  return {
    async add(name) {
      const address = `${PREFIX}${++lastHost}`;
      const machine = await createNamespace(name);
      await ip(`link add name ${name} master lan up type veth peer name eth0 netns ${machine.id}`);
      await machine.ip(`address add ${address}/24 dev eth0`, 'link set eth0 up');
      return { ...machine, address };
    },
  };
}
