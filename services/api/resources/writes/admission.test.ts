import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { startTestServices } from '../../../../test/support/services.ts';
import { review } from './admission.ts';

test('an add-on that is planned again, after a lost race, is not taken to have asked for an image', async () => {
  const { store } = await startTestServices();
  const object = create(kinds.Addon.schema, { metadata: { name: 'cache' }, spec: { type: 'memcached' } });
  const plan = async () => (await review(store, [{ index: 0, object }], { subject: 'admin' })).items[0].object.spec;
  expect([await plan(), await plan()]).toMatchObject([{ runtime: '', image: 'memcached' }, { runtime: '' }]);
});
