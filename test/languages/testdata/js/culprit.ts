interface Named {
  name: string;
}

export function culprit(named: unknown): string {
  return (named as Named).name;
}
