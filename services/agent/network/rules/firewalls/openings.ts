// What other programs' firewalls must accept. A packet has to pass every table, so Berth's own cannot accept it for them.

import {
  type MachineView,
  POD_LINK_PREFIX,
  VXLAN_LINK,
  VXLAN_PORT,
  WIREGUARD_LINK,
  WIREGUARD_PORT,
} from '../../machine-view.ts';
import { hasMark, SERVICE_MARK } from '../syntax.ts';

export type Hook = 'forward' | 'input';

/** Begins the comment of each rule that Berth keeps in another's chain. */
export const TAG_PREFIX = 'berth-pod-network:';

export interface Opening {
  readonly hook: Hook;
  /** A rule is known by its tag alone, so a changed match needs a new one. */
  readonly tag: string;
  /** The same match in each program's words. */
  readonly nft: string;
  readonly iptables: string;
}

type Match = Omit<Opening, 'hook'>;

const match = (name: string, nft: string, iptables: string): Match => ({ tag: TAG_PREFIX + name, nft, iptables });

const from = (link: string): Match => match(`from-${link}`, `iifname "${link}"`, `-i ${link}`);
const port = (number: number): Match => match(`udp-${number}`, `udp dport ${number}`, `-p udp --dport ${number}`);
const replies = ({ tag, nft, iptables }: Match): Match => ({
  tag: `${tag}-replies`,
  nft: `${nft} ct state established,related`,
  iptables: `${iptables} -m conntrack --ctstate ESTABLISHED,RELATED`,
});

const FROM_PODS = match('from-pods', `iifname "${POD_LINK_PREFIX}*"`, `-i ${POD_LINK_PREFIX}+`);
const TO_PODS = match('to-pods', `oifname "${POD_LINK_PREFIX}*"`, `-o ${POD_LINK_PREFIX}+`);
const SERVICES = match('services', hasMark(SERVICE_MARK), `-m connmark --mark ${SERVICE_MARK}/${SERVICE_MARK}`);

/** Pods' flows to the machine's other ports are left to the firewall. */
export function openingsFor({ vxlanPeers, wireguardPeers }: MachineView): Opening[] {
  const overlays = [
    { peers: vxlanPeers, link: from(VXLAN_LINK), port: port(VXLAN_PORT) },
    { peers: wireguardPeers, link: from(WIREGUARD_LINK), port: port(WIREGUARD_PORT) },
  ].filter(({ peers }) => peers.length > 0);
  const links = [FROM_PODS, ...overlays.map(({ link }) => link)];
  const forward = [...links, replies(TO_PODS), SERVICES];
  const input = [...overlays.map(({ port }) => port), ...links.map(replies), SERVICES];
  return [
    ...forward.map((each) => ({ ...each, hook: 'forward' as const })),
    ...input.map((each) => ({ ...each, hook: 'input' as const })),
  ];
}
