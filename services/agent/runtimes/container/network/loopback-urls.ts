import type { Launch } from '../../runtime.ts';

const LOOPBACK_AUTHORITY = /(?<=@|\/\/)127\.0\.0\.1:(\d+)/g;

/**
 * An add-on's URL names 127.0.0.1 and its Service's router port. Where a container's own loopback does not lead there,
 * such URLs in its variables and arguments are given `host`, at which it does reach the router ports.
 */
export function withReachableUrls(launch: Launch, host: string): Launch {
  const ports = launch.pod.config.services.flatMap(({ spec }) => spec?.ports ?? []);
  const routerPorts = new Set(ports.map(({ routerPort }) => routerPort).filter((port) => port > 0));
  const redirect = (text: string): string =>
    text.replace(LOOPBACK_AUTHORITY, (whole, port) => (routerPorts.has(Number(port)) ? `${host}:${port}` : whole));
  return {
    ...launch,
    command: launch.command.map(redirect),
    args: launch.args.map(redirect),
    environment: new Map([...launch.environment].map(([name, value]) => [name, redirect(value)])),
  };
}
