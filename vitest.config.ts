import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const USUAL = { testTimeout: 90_000, hookTimeout: 120_000, expect: { poll: { timeout: 30_000, interval: 20 } } };
/** CI runs six files of the suites on two cores, and a test then takes four times as long as it does alone. */
const LONG = { testTimeout: 400_000, hookTimeout: 400_000, expect: { poll: { timeout: 60_000, interval: 50 } } };

/** On a clean checkout vitest starts the largest files first. These take longest, and would otherwise end alone. */
const SLOWEST =
  /\/(volumes\/move-faults|disks\/trees|replicas\/(fencing|postgres)|platform\/releases|features\/(backup|drains))\.test\.ts$/;

class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => (SLOWEST.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((left, right) => rank(left) - rank(right));
  }
}

function project(name: string, include: string[], { patience = USUAL, env = {} } = {}) {
  // Loading the services again for each file would take longer than most of the tests.
  return { test: { name, include, env, isolate: false, experimental: { fsModuleCache: true }, ...patience } };
}

export default defineConfig({
  test: {
    maxWorkers: 3,
    sequence: { sequencer: SlowestFirst },
    globalSetup: 'test/support/rsync.ts',
    projects: [
      project('unit', [
        '{bench,builder,chaos,cli,libs,scripts,server,services}/**/*.test.ts',
        'test/{fuzz,support}/*.test.ts',
      ]),
      project('embedded', ['test/spine/**/*.test.ts']),
      project('separate', ['test/spine/**/*.test.ts'], { env: { TEST_CLUSTER: 'separate' } }),
      project('features', ['test/features/**/*.test.ts'], { patience: LONG }),
      project('heavy', ['test/heavy/**/*.test.ts'], { patience: LONG }),
    ],
  },
});
