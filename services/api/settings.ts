import { durationSetting, integerSetting, portSetting } from '../../libs/basics/process/settings.ts';
import { enrolmentSettings } from './nodes/settings.ts';
import { httpSettings, sizeSetting } from './transport/http/settings.ts';

export const settings = {
  port: portSetting("the API's port; 0 picks a free one", 7400),
  nodeAnswerTimeout: durationSetting('how long a node has to answer a call for logs, exec and the like', '10s', {
    minMs: 100,
  }),
  maxSessions: integerSetting(
    'how many log streams, commands and forwarded connections one API replica carries',
    2_048,
    100_000,
  ),
  tokenRecheck: durationSetting("how often an open stream's token and roles are checked again", '5s', { minMs: 10 }),
  ...enrolmentSettings,
  auditSize: sizeSetting('how much of the audit log the store keeps', '16Mi'),
  ...httpSettings,
};
