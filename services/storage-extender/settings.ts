import { durationSetting } from '../../libs/basics/process/settings.ts';

export const settings = {
  reservationLifetime: durationSetting('how long disk is held for a pod whose bind never comes', '30s', { minMs: 10 }),
};
