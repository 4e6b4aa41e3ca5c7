import { create } from '@bufbuild/protobuf';
import { type Browser, chromium } from 'playwright-core';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { findOnPath } from './programs.ts';

/** The installed Chromium, without a window. It resolves no names, so it reaches only loopback addresses. */
export function launchBrowser(): Promise<Browser> {
  // The shell is the same engine, and far quicker to open a profile in.
  const executablePath = findOnPath('chromium-headless-shell') ?? findOnPath('chromium');
  if (executablePath === undefined) throw new Error('this needs chromium on PATH');
  return chromium.launch({
    executablePath,
    args: ['--disable-gpu', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
}

/** Labels the simulated nodes rack=r1, r2 and so on, in the order of their numbers. */
export async function putInRacks(client: BerthClient, perRack: number): Promise<void> {
  const nodes = await client.list(kinds.Node, { labelSelector: 'berth/simulated' });
  await client.apply(
    nodes.map(metaOf).map(({ name, labels }) => {
      const rack = `r${Math.ceil(Number(name.replace('sim-', '')) / perRack)}`;
      return create(kinds.Node.schema, { metadata: { name, labels: { ...labels, rack } } });
    }),
  );
}
