import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { durationSetting, listSetting, switchSetting } from '../../libs/basics/process/settings.ts';

const overlayList = listSetting('set a variable in every container; may be repeated', 'name=value');

function parseVariable(text: string): { name: string; value: string } {
  const [, name, value] = /^([^=]+)=(.*)$/.exec(text) ?? [];
  if (name !== undefined && value !== undefined) return { name, value };
  throw new BerthError('InvalidArgument', `expected NAME=value, got ${JSON.stringify(text)}`);
}

export const settings = {
  envOverlay: { ...overlayList, parse: (text: string) => overlayList.parse(text).map(parseVariable) },
  kubeconfigExec: switchSetting("let an attached cluster's kubeconfig run its login program on this machine"),
  launchTimeout: durationSetting("replace a workload's bound pod that has started nothing by then; 0 never does", '5m'),
};
