import { Command } from 'commander';
import { expect, onTestFinished, test } from 'vitest';
import { secretSetting, textSetting } from '../../libs/basics/process/settings.ts';
import { addSettings, readSettings } from './settings.ts';

test('secrets that are given as flags are read, and leave the process list', () => {
  const { argv, title } = process;
  onTestFinished(() => void Object.assign(process, { argv, title }));
  const table = { join: secretSetting('', 'token'), key: secretSetting('', 'text'), name: textSetting('', 'name') };
  const command = new Command();
  addSettings(command, 'Options', table);
  process.argv = ['node', 'berth.js', '--join', 'hush', '--key=a=b', '--name', 'n1'];
  command.parse(process.argv);
  expect(readSettings(command, table)).toEqual({ join: 'hush', key: 'a=b', name: 'n1' });
  expect(process.title).toBe('berth --join * --key=* --name n1');
});
