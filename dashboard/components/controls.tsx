import { useId } from 'preact/hooks';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { matchesSelector, parseSelector } from '../../libs/model/resources/selectors.ts';
import { useWatch } from '../client/use-watch.ts';
import { chosenNamespace } from '../location.ts';

interface ChoiceProps<Option extends string> {
  readonly label: string;
  readonly options: readonly Option[];
  readonly value: Option;
  onChange(value: NoInfer<Option>): void;
}

export function Choice<Option extends string>({ label, options, value, onChange }: ChoiceProps<Option>) {
  const group = useId();
  return (
    <div class="choice" role="radiogroup" aria-label={label}>
      {options.map((option) => (
        <label key={option}>
          <input type="radio" name={group} checked={option === value} onChange={() => onChange(option)} />
          {option}
        </label>
      ))}
    </div>
  );
}

export function Menu({ label, options, value, onChange }: ChoiceProps<string>) {
  return (
    <label class="menu">
      {label}
      <select value={value} onChange={({ currentTarget }) => onChange(currentTarget.value)}>
        {options.map((option) => (
          <option key={option} value={option}>
            {option || 'All'}
          </option>
        ))}
      </select>
    </label>
  );
}

export function NamespaceMenu() {
  const chosen = chosenNamespace.use();
  const names = useWatch(kinds.Namespace).value?.map((each) => metaOf(each).name) ?? [];
  const options = [...new Set(['', chosen, ...names])].sort();
  return <Menu label="Namespace" options={options} value={chosen} onChange={chosenNamespace.set} />;
}

/** Text with an operator in it is a label selector, and any other is part of a name. */
export function matcherFor(text: string): (object: AnyObject) => boolean {
  const wanted = text.trim().toLowerCase();
  if (!/[=!<>(]/.test(text)) return (object) => metaOf(object).name.includes(wanted);
  try {
    const selector = parseSelector(text);
    return (object) => matchesSelector(selector, metaOf(object).labels);
  } catch {
    // It is still being typed.
    return () => false;
  }
}

export function FilterInput({ value, onChange }: { value: string; onChange(text: string): void }) {
  return (
    <input
      type="search"
      aria-label="Filter"
      placeholder="Name or label=value"
      spellcheck={false}
      value={value}
      onInput={({ currentTarget }) => onChange(currentTarget.value)}
    />
  );
}
