import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import { addTo } from '../../basics/collections/maps.ts';

/** "8080/TCP" for a port at every address, and "10.0.0.5:8080/TCP" for one at a single address. */
export function formatHostPort(port: number, { hostIp, protocol }: Pick<ContainerPort, 'hostIp' | 'protocol'>): string {
  return `${hostIp === '' || hostIp === '0.0.0.0' ? '' : `${hostIp}:`}${port}/${protocol || 'TCP'}`;
}

const withoutAddress = (port: string): string => port.slice(port.lastIndexOf(':') + 1);

/** Two host ports with one number and protocol clash, unless each names an address and those differ. */
export function hostPortsClash(one: string, other: string): boolean {
  return one === other || withoutAddress(one) === other || withoutAddress(other) === one;
}

/** The host ports that a node's pods hold. It answers as `hostPortsClash` does, without a scan. */
export class HeldPorts {
  readonly #exact = new Map<string, number>();
  /** By number and protocol alone. */
  readonly #atAnyAddress = new Map<string, number>();

  charge(ports: readonly string[], sign: 1 | -1): void {
    for (const port of ports) {
      addTo(this.#exact, port, sign);
      addTo(this.#atAnyAddress, withoutAddress(port), sign);
    }
  }

  clashWith(port: string): boolean {
    const bare = withoutAddress(port);
    return bare === port ? this.#atAnyAddress.has(port) : this.#exact.has(port) || this.#exact.has(bare);
  }
}
