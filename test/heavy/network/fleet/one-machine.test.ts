import { expect, test } from 'vitest';
import { closing } from '../../../support/services.ts';
import { manifests, pod } from '../../containers/cluster.fixture.ts';
import { PRODUCT } from '../../containers/engine.ts';
import { notIsolated, succeed } from '../../fleet/machines.ts';
import { IMAGES, provideImage } from './images.ts';
import { createLan } from './nodes.ts';

const podOn = (node: string, name: string, script: string) =>
  pod(
    name,
    { image: IMAGES.busybox.name, command: ['sh', '-c', script] },
    { nodeSelector: { 'kubernetes.io/hostname': node } },
  );

const OBJECTS = [
  {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name: 'web' },
    spec: { selector: { app: 'web' }, ports: [{ port: 80 }] },
  },
  podOn('node-1', 'web', 'hostname -i >/tmp/index.html; exec httpd -f -h /tmp'),
  podOn('node-3', 'client', 'sleep 3600'),
];

test.skipIf(notIsolated)(
  `the nodes of "up --nodes 3" have a subnet each, and their pods meet on ${PRODUCT}`,
  async () => {
    const lan = closing(await createLan(9));
    const laptop = await lan.add('laptop');
    await Promise.all([laptop.start('up', '--nodes', '3'), provideImage(lan.folder, IMAGES.busybox, [laptop.engine])]);
    await succeed(laptop.berth(['apply', '--wait', '-f', '-'], { input: manifests(...OBJECTS) }));

    const script = 'until wget -qO- http://web; do sleep 0.1; done; hostname -i';
    const [output, status] = await Promise.all([
      succeed(laptop.berth(['exec', 'client', '--', 'timeout', '60', 'sh', '-c', script])),
      succeed(laptop.berth(['network', 'status', '-o', 'json'])),
    ]);
    const [first, second, third] = JSON.parse(status).nodes.map(({ subnet }) => subnet);
    expect(new Set([first, second, third]).size).toBe(3);
    expect(output.split('\n').map((address) => address.replace(/\d+$/, '0/24'))).toEqual([first, third]);
  },
);
