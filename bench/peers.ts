import { execFileSync } from 'node:child_process';
import { delimiter, join } from 'node:path';
import { findOnPath, projectRoot } from '../test/support/programs.ts';

const PEERS = {
  kubernetes: { program: 'kube-apiserver', condaPackage: 'kubernetes-server=1.34' },
  nomad: { program: 'nomad', condaPackage: 'nomad=1.11' },
};

/** Puts the programs of a system to compare with on PATH, from conda-forge if need be. Warns if it cannot. */
export function usePeer(name: keyof typeof PEERS): boolean {
  const { program, condaPackage } = PEERS[name];
  const folder = join(projectRoot, '.cache', name);
  process.env.PATH += delimiter + join(folder, 'bin');
  if (!findOnPath(program) && findOnPath('micromamba')) {
    const from = ['--override-channels', '--channel', 'conda-forge'];
    const args = ['create', '--yes', '--quiet', '--prefix', folder, ...from, condaPackage];
    execFileSync('micromamba', args, { stdio: ['ignore', process.stderr, process.stderr] });
  }
  if (findOnPath(program)) return true;
  console.error(`SKIPPING ${name}: ${program} is not on PATH, and there is no micromamba to install it with.`);
  return false;
}
