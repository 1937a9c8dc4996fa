//! Deciding, once for a run and all its sub-agents, what the sandbox shows.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use keyleash_sdk::SandboxSettings;
use rustix::fs::Access;

use super::layout::{Layout, Mount};
use super::toolchains::Toolchains;
use crate::sandbox::paths::{entries, is_direct, name_of, passes_through, search_path};
use crate::sandbox::workspace::Survey;

const SYSTEM: [&str; 10] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/sys/devices/system/cpu",
];
const KERNEL: [&str; 3] = ["/proc", "/sys", "/dev"];
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
/// The home of a command whose working folder holds the real one.
const SPARE_HOME: &str = "/run/home";
/// Absent even where an agent's `read` or `write` paths hold them, unless they are named themselves.
const CREDENTIALS_IN_HOME: [&str; 15] = [
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".oci",
    ".docker",
    ".config/gcloud",
    ".config/gh",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".cargo/credentials.toml",
    ".local/share/keyrings",
];
const MAX_MOUNTS: usize = 2000;

pub struct Plan {
    pub layout: Layout,
    /// As the command sees it.
    pub home: PathBuf,
    /// What the command needs to find its way in this layout.
    pub variables: BTreeMap<OsString, OsString>,
    /// Keyleash's own paths, and those that the policy hides.
    secluded: Vec<PathBuf>,
}

pub fn check_working_folder(folder: &Path) -> Result<()> {
    let is_system = |path: &&str| Path::new(path).starts_with(folder);
    ensure!(
        !SYSTEM.iter().chain(&["/run"]).any(is_system) && !KERNEL.iter().any(|path| folder.starts_with(path)),
        "{} is a system folder, and the working folder is writable; start from a project's folder",
        folder.display()
    );
    Ok(())
}

/// All that is to be absent, before the working folder is searched for more. `own` are Keyleash's paths.
pub fn private_paths(
    folder: &Path,
    home: &Path,
    own: &[PathBuf],
    settings: &SandboxSettings,
) -> Result<BTreeSet<PathBuf>> {
    let mut private = BTreeSet::new();
    for path in own {
        let Ok(real) = path.canonicalize() else { continue };
        let is_movable_link =
            |step: &Path| step.is_symlink() && step.parent().is_some_and(|it| passes_through(it, folder));
        ensure!(
            !folder.starts_with(&real),
            "the working folder is inside {}; start from a project's folder",
            real.display()
        );
        ensure!(
            !path.ancestors().any(is_movable_link),
            "{} is reached by a link in the working folder, which the agent could change; use its real path",
            path.display()
        );
        private.insert(real);
    }
    private.extend(CREDENTIALS_IN_HOME.iter().filter_map(|name| home.join(name).canonicalize().ok()));
    private.extend(settings.hide.iter().filter_map(|path| locate(path, folder, home).canonicalize().ok()));
    if home.starts_with(folder) {
        private.extend(
            entries(home).filter(|path| name_of(path).starts_with('.')).flat_map(|it| it.canonicalize()),
        );
    }
    private.retain(|path| !folder.starts_with(path));
    Ok(private)
}

impl Plan {
    pub fn new(
        survey: &Survey,
        own: &[PathBuf],
        settings: &SandboxSettings,
        program: &OsStr,
    ) -> Result<Self> {
        let Survey { folder, home: real_home, .. } = survey;
        let holds_home = real_home.starts_with(folder);
        let usable_home =
            !holds_home && real_home.is_dir() && !SYSTEM.iter().any(|it| real_home.starts_with(it));
        let home =
            if usable_home && real_home.parent().is_some() { real_home.clone() } else { SPARE_HOME.into() };
        let own: Vec<PathBuf> = own.iter().flat_map(|path| path.canonicalize()).collect();
        let is_own = |path: &Path| own.iter().any(|own| path.starts_with(own));

        let mut layout = system();
        layout.put(&home, Mount::Fresh);
        survey.roots().for_each(|root| layout.put(root, Mount::Writable));
        let mut named = Vec::new();
        for (paths, mount) in [(&settings.write, Mount::Writable), (&settings.read, Mount::ReadOnly)] {
            for path in paths.iter().map(|path| locate(path, folder, real_home)) {
                let Ok(real) = path.canonicalize() else { continue };
                let shown = path.display();
                ensure!(!is_own(&real), "the agent's sandbox table names {shown}, which is Keyleash's own");
                ensure!(
                    is_direct(&path) || !passes_through(&path, folder),
                    "the agent's sandbox table names {shown}, which is reached by a link in the working folder"
                );
                layout.put(&real, mount.clone());
                named.push(real);
            }
        }

        let toolchains = Toolchains { working_folder: folder, home: real_home };
        let tools: Vec<PathBuf> =
            toolchains.paths(program).into_iter().filter(|path| !is_own(path)).collect();
        tools.iter().for_each(|path| layout.show(path));
        for path in
            survey.private.iter().chain(&own).chain(&unshared_settings()).filter(|it| !named.contains(it))
        {
            layout.cover(path);
        }
        // Where the working folder holds the home, they lie in it or under what was just covered.
        for path in tools.iter().filter(|_| holds_home) {
            layout.show(path);
            layout.guard(path);
        }
        survey.guarded.keys().chain(&env::current_exe()).for_each(|path| layout.guard(path));
        layout.pin();
        ensure!(
            layout.mounts().len() <= MAX_MOUNTS,
            "the working folder has over {MAX_MOUNTS} paths to guard; start from one project's folder"
        );

        let hidden = settings.hide.iter().flat_map(|path| locate(path, folder, real_home).canonicalize());
        let secluded = own.iter().cloned().chain(hidden).collect();
        Ok(Self { layout, variables: variables(&toolchains, &home)?, home, secluded })
    }

    pub fn can_be_uncovered(&self) -> bool {
        self.secluded.iter().any(|path| self.layout.is_exposed(path))
    }

    /// An absent path that is back in sight: replacing a file from outside lifts the mount on it.
    pub fn uncovered(&self) -> Option<&PathBuf> {
        self.secluded.iter().find(|path| self.layout.is_replaced(path))
    }
}

fn system() -> Layout {
    let mut layout = Layout::default();
    for path in SYSTEM.into_iter().filter(|path| Path::new(path).exists()) {
        layout.put(path, fs::read_link(path).map_or(Mount::ReadOnly, Mount::Link));
    }
    TEMPORARY.into_iter().for_each(|path| layout.put(path, Mount::Fresh));
    layout
}

/// What in `/etc` this user can read and others cannot. For root, that is every password and key there.
fn unshared_settings() -> Vec<PathBuf> {
    let (mut unshared, mut folders) = (Vec::new(), vec![PathBuf::from("/etc")]);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if metadata.mode() & 0o004 == 0 {
                let needed = if metadata.is_dir() { Access::EXEC_OK } else { Access::READ_OK };
                unshared.extend(rustix::fs::access(&path, needed).is_ok().then_some(path));
            } else if metadata.is_dir() {
                folders.push(path);
            }
        }
    }
    unshared
}

fn variables(toolchains: &Toolchains<'_>, home: &Path) -> Result<BTreeMap<OsString, OsString>> {
    let path = search_path().into_iter().map(|folder| toolchains.resolve(&folder).unwrap_or(folder));
    let managers = toolchains.variables().filter(|(name, _)| env::var_os(name).is_none());
    let located = managers.chain([("HOME", home.to_owned()), ("PATH", env::join_paths(path)?.into())]);
    Ok(located.map(|(name, path)| (name.into(), path.into())).collect())
}

/// A path of the policy: absolute, under `~/`, or relative to the working folder.
fn locate(path: &str, folder: &Path, home: &Path) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| folder.join(path), |rest| home.join(rest))
}
