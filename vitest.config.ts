import { defineConfig } from 'vitest/config';

const USUAL = { testTimeout: 90_000, hookTimeout: 120_000, expect: { poll: { timeout: 30_000, interval: 20 } } };
/** CI runs six files of the suites on two cores, and a test then takes four times as long as it does alone. */
const LONG = { testTimeout: 400_000, hookTimeout: 400_000, expect: { poll: { timeout: 60_000, interval: 50 } } };

function project(name: string, include: string[], { patience = USUAL, env = {} } = {}) {
  // Loading the services again for each file would take longer than most of the tests.
  return { test: { name, include, env, isolate: false, experimental: { fsModuleCache: true }, ...patience } };
}

export default defineConfig({
  test: {
    maxWorkers: 3,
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
