export function startOffline(): void {}
