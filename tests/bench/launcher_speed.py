"""Measures `keyleash run -- true`, and the CPU time that the relay adds to a call.

cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.launcher_speed
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

from bench.rig import Rig, cpu_ns
from harness import Keyleash, billing
from harness.keyleash import BINARY

RUN = [str(BINARY), "run", "--agent", "reader", "--"]


def start_up_ms(keyleash: Keyleash, folder: Path, rounds: int) -> list[float]:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        subprocess.run(
            [*RUN, "true"], env=keyleash.env, cwd=folder, stdin=subprocess.DEVNULL, check=True
        )
        times.append((time.perf_counter() - started) * 1000)
    return sorted(times)


def relay_us(keyleash: Keyleash, folder: Path, calls: int, options: str, base: str) -> float:
    """The relay runs in the launcher's process, which does nothing else meanwhile."""
    urls = f"{base}/v1/invoices/[1-{calls}]"
    curl = f'curl -sf --fail-early --no-progress-meter {options} "{urls}" >/dev/null'
    script = f"echo; read go; {curl}; echo; read go"
    with subprocess.Popen(
        [*RUN, "sh", "-ec", script],
        env=keyleash.env,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as launcher:
        assert launcher.stdin and launcher.stdout
        readings = []
        for _ in range(2):
            launcher.stdout.readline()
            readings.append(cpu_ns(launcher.pid))
            launcher.stdin.write(b"\n")
            launcher.stdin.flush()
    assert launcher.returncode == 0
    return (readings[1] - readings[0]) / calls / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--calls", type=int, default=20_000)
    options = parser.parse_args()
    with Rig() as rig:
        project = rig.folder / "project"
        subprocess.run(["git", "init", "--quiet", project], check=True)
        keyleash = rig.keyleash(billing.policy(rig), core=[])
        times = start_up_ms(keyleash, project, options.rounds)
        print(f"run -- true: median {statistics.median(times):.1f} ms, slowest {times[-1]:.1f} ms")
        ways = {
            "proxy tunnel, one connection": ("", billing.URL),
            "proxy tunnel, 32 calls at once": (
                "--parallel --parallel-max 32 --http1.1",
                billing.URL,
            ),
            "by name, one connection": ("--noproxy '*'", billing.URL),
            "base URL, one connection": ("", "$KEYLEASH_RELAY/s/billing"),
        }
        for way, how in ways.items():
            spent = relay_us(keyleash, project, options.calls, *how)
            print(f"relay, {way}: {spent:.1f} µs of CPU time a call")


if __name__ == "__main__":
    main()
