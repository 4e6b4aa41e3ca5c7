import type { Step, StepCommand } from '../../../gen/berth/v1/operation_pb.ts';

const wordOf = (text: string): string => (/^[\w@%+=:,./-]+$/.test(text) ? text : JSON.stringify(text));

export function commandsOf({ before, commands, after }: Step): StepCommand[] {
  return [...before, ...commands, ...after];
}

/** On one line. A template's or a handler's data is left out. */
export function describeCommand({ exec, script, template, handler }: StepCommand): string {
  if (template) return `render ${template.name}`;
  if (handler) return `call ${handler.name}`;
  return script === '' ? `run ${exec.map(wordOf).join(' ')}` : `run the script ${JSON.stringify(script)}`;
}

export function describeStep(step: Step): string {
  return commandsOf(step).map(describeCommand).join(', then ');
}

/** The reason of the Event for a step that no Operation stores. Its message is "who and where: the commands". */
export const COMMAND_SENT = 'CommandSent';
