import type { ComponentChildren } from 'preact';
import { useEffect, useId } from 'preact/hooks';
import { formatNumber } from '../format.ts';
import { linkTo } from '../location.ts';

interface PageProps {
  readonly title: string;
  /** The section that it is in, and whatever leads from there to it. */
  readonly trail?: readonly [section: string, ...rest: string[]];
  readonly status?: ComponentChildren;
  readonly tools?: ComponentChildren;
  readonly children: ComponentChildren;
}

export function Page({ title, trail, status, tools, children }: PageProps) {
  useEffect(() => {
    document.title = `${title} · Berth`;
  }, [title]);
  return (
    <div class="page">
      <header>
        {trail && (
          <p class="trail">
            <a href={linkTo(trail[0].toLowerCase())}>{trail[0]}</a>
            {trail.slice(1).map((step) => ` / ${step}`)}
          </p>
        )}
        <h1>{title}</h1>
        {status}
        <div class="tools">{tools}</div>
      </header>
      {children}
    </div>
  );
}

interface CardProps {
  readonly title: ComponentChildren;
  readonly count?: number;
  readonly tools?: ComponentChildren;
  readonly children: ComponentChildren;
}

export function Card({ title, count, tools, children }: CardProps) {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {count ? <span class="count">{formatNumber(count)}</span> : null}
        <div class="tools">{tools}</div>
      </header>
      {children}
    </section>
  );
}

/** Those without a value are left out. */
export function Facts({ of }: { of: Readonly<Record<string, ComponentChildren>> }) {
  const known = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <dl class="card facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface FigureProps {
  readonly label: string;
  readonly value: string;
  readonly note: ComponentChildren;
  readonly children?: ComponentChildren;
}

export function Figure({ label, value, note, children }: FigureProps) {
  return (
    <section class="card figure" aria-label={label}>
      <span>{label}</span>
      <strong>{value}</strong>
      {children}
      <small>{note}</small>
    </section>
  );
}
