/** Formats in the largest unit, and adds the next unit while that is significant: "45s", "3m20s", "5h", "2d4h". */
export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86_400)];
  const rest = (amount: number, unit: string): string => (amount > 0 ? `${amount}${unit}` : '');
  if (minutes < 2) return `${seconds}s`;
  if (hours < 3) return `${minutes}m${rest(minutes < 10 ? seconds % 60 : 0, 's')}`;
  if (days < 2) return `${hours}h${rest(hours < 8 ? minutes % 60 : 0, 'm')}`;
  return `${days}d${rest(days < 8 ? hours % 24 : 0, 'h')}`;
}
