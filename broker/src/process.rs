//! Settings of a process that holds secrets.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// On Linux this also keeps the same user's other processes from reading this one's memory.
pub fn forbid_core_dumps() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// The usual soft limit of 1,024 would make for very low limits on connections.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and refuses more than this.
    let wanted = maximum.or(Some(10_240)).max(current);
    setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }).ok();
}
