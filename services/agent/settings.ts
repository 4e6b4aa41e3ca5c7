import {
  choiceSetting,
  durationSetting,
  listSetting,
  type Setting,
  textSetting,
  type ValuesOf,
} from '../../libs/basics/process/settings.ts';
import { parseAmount, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { diskSettings, refuseValue } from './disks/settings.ts';

/** What host processes use where the machine has it, and do without where it does not. */
const HOST_FEATURES = ['cgroups', 'proc', 'mounts', 'setpriv', 'env-split'] as const;
export type HostFeature = (typeof HOST_FEATURES)[number];

export interface PortRange {
  readonly first: number;
  readonly last: number;
}

function commaList(text: string): string[] {
  return text
    .split(/[,\n]/)
    .map((item) => item.trim())
    .filter(Boolean);
}

function parseLabel(pair: string): [string, string] {
  const equals = pair.indexOf('=');
  return equals > 0 ? [pair.slice(0, equals), pair.slice(equals + 1)] : refuseValue(pair, 'key=value');
}

function parseNodeName(text: string): string {
  const valid = text.length <= 253 && /^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$/.test(text);
  return valid ? text : refuseValue(text, 'a name of lower-case letters, digits, "-" and "."');
}

function parsePortRange(text: string): PortRange {
  const [first = 0, last = 0] = /^\d+-\d+$/.test(text) ? text.split('-').map(Number) : [];
  const valid = first > 0 && first <= last && last <= 65_535;
  return valid ? { first, last } : refuseValue(text, 'a range such as 10000-19999');
}

function parseFeature(name: string): HostFeature {
  return HOST_FEATURES.find((feature) => feature === name) ?? refuseValue(name, `one of ${HOST_FEATURES.join(', ')}`);
}

/** Undefined when it is left to the machine. */
function amountSetting(description: string, resource: string, fallback = ''): Setting<number | undefined> {
  const parse = (text: string): number | undefined => {
    const amount = text === '' ? undefined : parseAmount(resource, text);
    return amount === undefined || amount >= 0 ? amount : refuseValue(text, 'a quantity of 0 or more');
  };
  return { description, placeholder: 'quantity', fallback, parse };
}

function sizeSetting(description: string, fallback: string, least: string): Setting<number> {
  const parse = (text: string): number =>
    parseQuantity(text) >= parseQuantity(least) ? parseQuantity(text) : refuseValue(text, `${least} or more`);
  return { ...textSetting(description, 'quantity', fallback), parse };
}

export const settings = {
  nodeName: { ...textSetting("the node's name (default: the host name)", 'name'), parse: parseNodeName },
  nodeLabel: {
    ...listSetting('a label for the node', 'key=value'),
    parse: (text: string): Record<string, string> => Object.fromEntries(commaList(text).map(parseLabel)),
  },
  nodeAddress: textSetting("the address at which the node's pods are reached", 'address'),
  nodeCpu: amountSetting('CPU to offer (default: every core)', 'cpu'),
  nodeMemory: amountSetting('memory to offer (default: all of it)', 'memory'),
  nodePods: amountSetting('most pods to run on the node', 'pods', '110'),
  staticPods: textSetting('a folder of Pod manifests to run without the control plane', 'folder'),
  staticPodsPeriod: durationSetting('how often the static-pod folder is read', '2s', { minMs: 10 }),
  heartbeat: durationSetting('how often a node offers its resources', '5s', { minMs: 10 }),
  podNetwork: choiceSetting('give pods addresses of their own where the machine can; off uses host ports', [
    'auto',
    'off',
  ]),
  podPorts: { ...textSetting('host ports to assign to pods', 'first-last', '10000-19999'), parse: parsePortRange },
  podLogSize: sizeSetting("size of each of a run's two log files", '10Mi', '64Ki'),
  restartBackoff: durationSetting("wait before a container's second restart; it then doubles", '10s', { minMs: 1 }),
  restartBackoffMax: durationSetting('longest wait between restarts', '5m', { minMs: 1 }),
  stopDelay: durationSetting('time for routers to take a pod out before it is signalled', '1s'),
  volumeRefresh: durationSetting('how often volumes and disks are looked over', '30s', { minMs: 10 }),
  containerEngine: textSetting("Docker's or Podman's socket; auto looks for one", 'auto|off|socket', 'auto'),
  containerNames: choiceSetting('whether the names of Services resolve inside containers', ['auto', 'off']),
  commands: choiceSetting('run fleet commands: all, none, or only handlers built into the agent', [
    'on',
    'off',
    'handlers',
  ]),
  commandKillGrace: durationSetting('time between SIGTERM and SIGKILL for a fleet command', '3s'),
  commandLogSize: sizeSetting("size of a step's log on each node", '16Mi', '1Ki'),
  commandLogTtl: durationSetting("how long a node keeps a step's log", '7d', { minMs: 1 }),
  podCgroup: textSetting('a version 2 cgroup that is delegated for host processes', 'path'),
  withoutHostFeature: {
    ...listSetting(`run host processes without one of: ${HOST_FEATURES.join(', ')}`, 'feature'),
    parse: (text: string): HostFeature[] => commaList(text).map(parseFeature),
  },
  ...diskSettings,
};

export type AgentSettings = ValuesOf<typeof settings>;
