import { createPrivateKey, createPublicKey, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { addToGroup } from '../../../../libs/basics/collections/maps.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { readOrCreateSecret, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { runTool } from '../../system/shell.ts';
import { WIREGUARD_LINK, WIREGUARD_PORT } from '../machine-view.ts';
import { type Peer, wireguardPeersOf } from './peers.ts';

const KEY_BYTES = 32;
/** What precedes the bytes of an X25519 private key in PKCS #8. */
const PKCS8_PREFIX = Buffer.from('302e020100300506032b656e04220420', 'hex');

/** Both in base64. */
export interface KeyPair {
  readonly privateKey: string;
  readonly publicKey: string;
}

/** Makes the machine's key at the first call. */
export async function loadKeyPair(folder: string): Promise<KeyPair> {
  const file = join(folder, 'wireguard.key');
  const secret = Buffer.from(await readOrCreateSecret(file, () => randomBytes(KEY_BYTES).toString('base64')), 'base64');
  if (secret.length !== KEY_BYTES) refuse(`${file} does not hold a key; remove it to get a new one`);
  const key = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, secret]), format: 'der', type: 'pkcs8' });
  const publicKey = createPublicKey(key).export({ format: 'der', type: 'spki' }).subarray(-KEY_BYTES);
  return { privateKey: secret.toString('base64'), publicKey: publicKey.toString('base64') };
}

/** The nodes of one machine share a key, and so are one peer of WireGuard's. */
export function wireguardConfigOf({ privateKey }: KeyPair, peers: readonly Peer[]): string {
  const byKey = new Map<string | undefined, Set<Peer>>();
  for (const peer of wireguardPeersOf(peers)) addToGroup(byKey, peer.wireguardKey, peer);
  const sections = [...byKey].map(([key, [...nodes]]) => [
    '[Peer]',
    `PublicKey = ${key}`,
    `Endpoint = ${nodes[0]?.address}:${WIREGUARD_PORT}`,
    `AllowedIPs = ${nodes.map(({ subnet }) => formatCidr(subnet)).join(', ')}`,
  ]);
  return ['[Interface]', `PrivateKey = ${privateKey}`, `ListenPort = ${WIREGUARD_PORT}`, ...sections.flat(), ''].join(
    '\n',
  );
}

/** Returns the function that configures the link. `wg syncconf` keeps the sessions of the peers that stay. */
export function createWireguardSync(folder: string, keys: KeyPair): (peers: readonly Peer[]) => Promise<void> {
  const file = join(folder, 'wireguard.conf');
  const show = (): Promise<string> => runTool(['wg', 'showconf', WIREGUARD_LINK]);
  let last: { config: string; shown: string } | undefined;
  return async (peers) => {
    const config = wireguardConfigOf(keys, peers);
    if (config === last?.config && (await show()) === last.shown) return;
    await writePrivateFile(file, config);
    await runTool(['wg', 'syncconf', WIREGUARD_LINK, file]);
    last = { config, shown: await show() };
  };
}
