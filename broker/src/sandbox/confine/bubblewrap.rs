//! The call to bubblewrap.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Layout, Mount, SESSION_FOLDER, seccomp};
use crate::sandbox::paths::trusted_program;

const HOST_NAME: &str = "keyleash";
const OR_GO_WITHOUT: &str = "Where a container or another user already keeps the agent from the Keyleash home and \
                             the network, use --no-sandbox";
const ISOLATION: [&str; 9] = [
    "--unshare-all",
    "--unshare-user",
    // In a user namespace of its own, a command could rename files from under their mounts.
    "--disable-userns",
    // Root would keep them all.
    "--cap-drop",
    "ALL",
    "--new-session",
    "--die-with-parent",
    "--as-pid-1",
    "--clearenv",
];

pub struct Bubblewrap(PathBuf);

impl Bubblewrap {
    pub fn find(working_folder: &Path) -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the sandbox needs Linux. {OR_GO_WITHOUT}");
        trusted_program("bwrap", working_folder).map(Self).with_context(|| {
            format!("the sandbox needs bubblewrap: `apt install bubblewrap` or `dnf install bubblewrap`. {OR_GO_WITHOUT}")
        })
    }

    /// Runs Keyleash in a new sandbox, with `session` as its [`SESSION_FOLDER`]. No folder in memory grows
    /// past `memory`.
    pub fn command(&self, mut layout: Layout, session: &Path, memory: Option<u64>) -> Result<Command> {
        let (empty, program) = (session.join("empty"), Path::new(SESSION_FOLDER).join("bin/keyleash"));
        let from = |source: PathBuf| Mount::From { source, writable: false };
        std::fs::write(&empty, "")?;
        std::fs::write(session.join("bin/keyleash"), "")?;
        layout.put(SESSION_FOLDER, from(session.to_owned()));
        layout.put(&program, from(std::env::current_exe()?));
        // A resolver with no settings asks loopback too.
        let hosts = format!("127.0.0.1 localhost {HOST_NAME}\n");
        for (name, text) in [("hosts", hosts.as_str()), ("resolv.conf", "nameserver 127.0.0.1\n")] {
            if let Ok(real) = Path::new("/etc").join(name).canonicalize() {
                std::fs::write(session.join(name), text)?;
                layout.put(real, from(session.join(name)));
            }
        }

        let mut command = Command::new(&self.0);
        command
            .args(ISOLATION)
            .args(["--hostname", HOST_NAME, "--chdir", "/", "--setenv", "HOME", "/"])
            .env_clear();
        let size = memory.iter().flat_map(|bytes| ["--size".to_owned(), bytes.to_string()]);
        let mut emptied = Vec::new();
        for (path, mount) in layout.mounts() {
            match mount {
                Mount::ReadOnly => command.arg("--ro-bind").arg(path),
                Mount::Writable => pin(&mut command, &layout, path).arg("--bind").arg(path),
                Mount::Fresh => command.args(size.clone()).arg("--tmpfs"),
                Mount::Absent if path.is_dir() => {
                    emptied.push(path.as_path());
                    command.arg("--tmpfs")
                }
                Mount::Absent => command.arg("--ro-bind").arg(&empty),
                Mount::Link(target) => command.arg("--symlink").arg(target),
                Mount::From { source, writable } => {
                    command.arg(if *writable { "--bind" } else { "--ro-bind" }).arg(source)
                }
            }
            .arg(path);
        }
        command.args(["--proc", "/proc", "--dev", "/dev"]).args(size).args(["--tmpfs", "/dev/shm"]);
        for path in emptied.into_iter().chain(["/dev", "/"].map(Path::new)) {
            command.arg("--remount-ro").arg(path);
        }

        // The command gets its streams from the launcher, which leaves standard output free to carry this.
        let mut filter = tempfile::tempfile_in(session)?;
        filter.write_all(&seccomp::program()?)?;
        filter.rewind()?;
        command.args(["--seccomp", "1", "--"]).arg(program).stdout(Stdio::from(filter));
        Ok(command)
    }
}

/// The kernel renames no folder that is a mount point, even where another mount has covered it. So the pins
/// go on a first mount of `root`, under the one in use, in which files still move freely between folders.
fn pin<'a>(command: &'a mut Command, layout: &Layout, root: &Path) -> &'a mut Command {
    let mut pinned = layout.pinned_below(root).peekable();
    if pinned.peek().is_some() {
        command.arg("--bind").arg(root).arg(root);
    }
    pinned.fold(command, |command, folder| command.arg("--tmpfs").arg(folder))
}

/// What bubblewrap said, with the cure.
pub fn explain_failure(complaint: &str) -> String {
    let cure = if complaint.contains("Unknown option") {
        "Install bubblewrap 0.8 or later"
    } else {
        "The sandbox needs user namespaces: `sysctl user.max_user_namespaces` must be above 0, Ubuntu needs the \
         AppArmor profile bwrap-userns-restrict, and a container must allow them"
    };
    format!("cannot start the sandbox ({}). {cure}. {OR_GO_WITHOUT}", complaint.trim())
}
