import { portSetting } from '../../libs/settings/settings.ts';

export const settings = {
  port: portSetting("the API's port; 0 picks a free one", 7400),
};
