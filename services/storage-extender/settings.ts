import { textSetting } from '../../libs/basics/process/settings.ts';

export const settings = {
  reservationLifetime: textSetting('has no effect; accepted so that command lines for 0.1 still work', 'duration'),
};
