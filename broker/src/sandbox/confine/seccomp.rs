//! The system calls that namespaces do not contain, as a seccomp program.
//!
//! The kernel's keyrings hold the user's tickets, a vsock reaches a virtual machine's host, and io_uring
//! makes sockets without a system call. A sandbox's own terminal is not the user's, but a sub-agent's may
//! be its parent's, so pushing input into one is refused too.

use anyhow::{Result, bail};

struct Machine {
    audit_code: u32,
    socket: u32,
    ioctl: u32,
    /// `add_key`, `request_key`, `keyctl` and `io_uring_setup`.
    refused: [u32; 4],
}

const X86_64: Machine =
    Machine { audit_code: 0xc000_003e, socket: 41, ioctl: 16, refused: [248, 249, 250, 425] };
const AARCH64: Machine =
    Machine { audit_code: 0xc000_00b7, socket: 198, ioctl: 29, refused: [217, 218, 219, 425] };

const AF_VSOCK: u32 = 40;
const TIOCSTI: u32 = 0x5412;
/// Numbers from here on belong to the x32 interface.
const OTHER_INTERFACE: u32 = 0x4000_0000;

// Offsets in `struct seccomp_data`.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

// Classic BPF.
const LOAD: u16 = 0x20;
const IF_EQUAL: u16 = 0x15;
const IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;
const ALLOW: u32 = 0x7fff_0000;
const FAIL_WITH_ENOSYS: u32 = 0x0005_0000 | 38;

pub fn program() -> Result<Vec<u8>> {
    let machine = match std::env::consts::ARCH {
        "x86_64" => X86_64,
        "aarch64" => AARCH64,
        other => bail!("the sandbox runs on x86_64 and aarch64, not on {other}"),
    };
    let load = |offset| step(LOAD, offset, 0, 0);
    let fail = step(RETURN, FAIL_WITH_ENOSYS, 0, 0);

    let mut steps = vec![load(ARCHITECTURE), step(IF_EQUAL, machine.audit_code, 1, 0), fail];
    steps.extend([load(CALL), step(IF_AT_LEAST, OTHER_INTERFACE, 0, 1), fail]);
    for call in machine.refused {
        steps.extend([step(IF_EQUAL, call, 0, 1), fail]);
    }
    for (call, argument, value) in
        [(machine.socket, FIRST_ARGUMENT, AF_VSOCK), (machine.ioctl, SECOND_ARGUMENT, TIOCSTI)]
    {
        steps.extend([
            load(CALL),
            step(IF_EQUAL, call, 0, 3),
            load(argument),
            step(IF_EQUAL, value, 0, 1),
            fail,
        ]);
    }
    steps.push(step(RETURN, ALLOW, 0, 0));
    Ok(steps.concat())
}

/// A `struct sock_filter` of a little-endian machine. The skips count instructions.
fn step(code: u16, value: u32, skip_if_true: u8, skip_if_false: u8) -> [u8; 8] {
    let skips = u64::from(skip_if_true) << 16 | u64::from(skip_if_false) << 24;
    (u64::from(code) | skips | u64::from(value) << 32).to_le_bytes()
}
