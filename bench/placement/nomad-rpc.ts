// Nomad's client mode runs real work and has no simulated form, so nodes are registered through the servers' own RPC.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { Packr, UnpackrStream } from 'msgpackr';
import { type NodeShape, nodeName } from './scenarios.ts';

/** A connection's first byte says which protocol follows. */
const PLAIN_RPC = 1;

/** A thousandth of a CPU is one MHz. */
function nodeOf({ cpu, memory }: NodeShape, index: number): object {
  const core = { ID: 0, Grade: true, BaseSpeed: cpu };
  return {
    ID: randomUUID(),
    SecretID: randomUUID(),
    Name: nodeName(index),
    Datacenter: 'dc1',
    NodePool: 'default',
    Status: 'ready',
    SchedulingEligibility: 'eligible',
    Attributes: { 'kernel.name': 'linux', 'nomad.version': '1.11.0', 'driver.exec': '1' },
    Drivers: { exec: { Detected: true, Healthy: true } },
    ReservedResources: {},
    NodeResources: {
      Memory: { MemoryMB: memory },
      Disk: { DiskMB: 2 ** 20 },
      Cpu: { CpuShares: cpu, TotalCpuCores: 1, ReservableCpuCores: [core.ID] },
      Processors: {
        Topology: { Cores: [core], Nodes: Buffer.of(0), Distances: [Buffer.of(10)], OverrideTotalCompute: cpu },
      },
      Networks: [{ Mode: 'host', Device: 'lo', IP: '127.0.0.1', CIDR: '127.0.0.1/32' }],
    },
  };
}

export async function registerNodes(port: number, nodes: readonly NodeShape[]): Promise<void> {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true });
  await once(socket, 'connect');
  const plain = { useRecords: false };
  const [packer, answers] = [new Packr(plain), socket.pipe(new UnpackrStream(plain))[Symbol.asyncIterator]()];
  try {
    socket.write(Buffer.of(PLAIN_RPC));
    for (const [index, shape] of nodes.entries()) {
      socket.write(packer.pack({ ServiceMethod: 'Node.Register', Seq: index }));
      socket.write(packer.pack({ Region: 'global', Node: nodeOf(shape, index) }));
      // Each answer is a header and a body.
      const [header] = [await answers.next(), await answers.next()];
      if (header.value?.Error !== '') throw new Error(`Nomad refused a node: ${header.value?.Error}`);
    }
  } finally {
    socket.destroy();
  }
}
