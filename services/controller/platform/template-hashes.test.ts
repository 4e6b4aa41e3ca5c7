import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { addonTypes } from '../../../libs/model/apps/addon-types.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { templateHash } from '../../../libs/model/workloads/template.ts';
import { statefulSetFor } from './addons/addon-objects.ts';
import { deploymentFor } from './apps/pod-templates.ts';

// A change to one of these hashes restarts every such pod when a cluster is upgraded.

const metadata = { namespace: 'shop', name: 'one', uid: 'uid' };

test("an app's pod template is the same in every version", () => {
  const app = create(kinds.App.schema, { metadata, spec: { storage: { mountPath: '/data' } } });
  const builds = [{ slug: 's' }, { slug: 's', runnerImage: 'runner' }, { image: 'image', node: 'n1' }];
  const hashes = builds.map((build) => {
    const status = { build: { ...build, processes: { web: 'serve $PORT' } } };
    const release = create(kinds.Release.schema, { metadata, spec: { number: 1 }, status });
    return templateHash(deploymentFor(app, release, 'web'));
  });
  expect(hashes).toEqual(['7449ee24c3', '72acdfd162', 'c0d135d2b7']);
});

test("an add-on's pod template is the same in every version", () => {
  const secret = create(kinds.Secret.schema, { metadata });
  const environment = { runtime: 'container', resources: { limits: {}, requests: {} }, secret, ofTenant: false };
  const hashes = [...addonTypes].map(([type, { image, version, port }]) => {
    const addon = create(kinds.Addon.schema, { metadata, spec: { type, image, version, port, storage: {} } });
    return templateHash(statefulSetFor(addon, environment));
  });
  expect(hashes).toEqual(['6150305560', 'd2955c641d', '3cf74b96c3', 'a8cfdc6f9a', '3204515278']);
});
