import { hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import { isEngineBridge, isOwnLink, ROUTE_PROTOCOL, readKernelState, runIp } from '../links/kernel-state.ts';
import { removeRules } from '../rules/rules.ts';
import { claimMachine, type Ownership } from './ownership.ts';
import { restoreSysctls } from './sysctls.ts';

/** Links that are deleted as a group take the time of one. */
const DELETION_GROUP = 74_710;

/** Removes every link, route and rule of Berth's, whoever made them, and restores the sysctls. */
export async function removeFromKernel(ownership: Ownership): Promise<void> {
  const kernel = await readKernelState();
  const links = [...kernel.links.keys()];
  const linkless = kernel.routes.filter(({ isOwn, link }) => isOwn && link === undefined);
  const own = links.filter(isOwnLink);
  await runIp([
    ...own.map((link) => `link set ${link} group ${DELETION_GROUP}`),
    ...(own.length > 0 ? [`link delete group ${DELETION_GROUP}`] : []),
    ...linkless.map(({ destination }) => `route delete ${destination} proto ${ROUTE_PROTOCOL}`),
  ]);
  // An engine that started later found forwarding on, and relies on it.
  if (!links.some(isEngineBridge)) restoreSysctls(ownership);
  await removeRules();
  await ownership.saveOriginalSysctls(undefined);
}

/** Removes the network that an agent has left, and frees the machine. Does nothing while an agent uses it. */
export async function removeLeftoverNetwork(home: string): Promise<void> {
  const ownership = await claimMachine(home).catch((error) => {
    if (!hasCode(error, 'FailedPrecondition')) throw error;
  });
  if (!ownership) return;
  await removeFromKernel(ownership).catch(async (error) => {
    await ownership.close();
    throw error;
  });
  await ownership.release();
}
