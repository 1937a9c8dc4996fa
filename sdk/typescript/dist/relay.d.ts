/**
 * A proxy on loopback that swaps a fixed password for the current token: a program's environment
 * cannot be changed once it runs, and a token lasts minutes. It runs as a worker, so that
 * `spawnSync` does not stop it.
 */
export interface RelayData {
    gateway: string;
    password: string;
    tokenFile: string;
}
