import { durationSetting, integerSetting, type ValuesOf } from '../../libs/basics/process/settings.ts';

export const settings = {
  commandResend: durationSetting('how often a node that has not answered is asked again', '1s', { minMs: 10 }),
  commandGrace: durationSetting("how long after a step's timeout a silent node is given up", '2s', { minMs: 10 }),
  operationBackoff: durationSetting("wait before an operation's first automatic retry; it then doubles", '5s'),
  operationsMax: integerSetting('most ended operations to keep, of those that have a time to live', 500, 1_000_000),
};

export type DeliverySettings = ValuesOf<typeof settings>;
