//! The files that a command is given: trust stores, git's settings and a few programs.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use keyleash_sdk::ServiceInfo;
use tempfile::TempDir;
use url::Url;

use super::confine::SESSION_FOLDER;
use super::environment::{client_variables, exports, shell_quoted};
use super::launcher::Launcher;
use super::workspace::{PLACEHOLDER_NAMES, Setting};
use super::{LAUNCHER_VARIABLE, RELAY_VARIABLE, TrustFiles};

pub const LAUNCHER_SOCKET: &str = "launcher.sock";

pub struct SessionFolder {
    real: TempDir,
    /// The same folder, as the command sees it.
    seen: PathBuf,
}

impl SessionFolder {
    pub fn new(launcher: &Launcher) -> Result<Self> {
        let real = tempfile::Builder::new().prefix("").tempdir_in(launcher.folder.path())?;
        fs::create_dir(real.path().join("bin"))?;
        let seen = if launcher.sandbox.is_some() { SESSION_FOLDER.into() } else { real.path().to_owned() };
        Ok(Self { real, seen })
    }

    pub fn path(&self) -> &Path {
        self.real.path()
    }

    /// Writes the files, and adds the variables that lead to them and to the relay.
    pub fn furnish(
        &self,
        launcher: &Launcher,
        services: &[ServiceInfo],
        (proxy_url, base_url): (&str, &str),
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> Result<()> {
        TrustFiles::write(self.path(), &launcher.ca_pem)?;
        let seen = |name: &str| self.seen.join(name).display().to_string();
        let mut own = client_variables(proxy_url, base_url, None, &TrustFiles::at(&self.seen), services);
        let ours = [
            (RELAY_VARIABLE, base_url.to_owned()),
            (LAUNCHER_VARIABLE, seen(LAUNCHER_SOCKET)),
            ("GIT_CONFIG_SYSTEM", seen("gitconfig")),
        ];
        own.extend(ours.map(|(name, value)| (name.to_owned(), value)));

        let mut git = vec![("include.path".to_owned(), "/etc/gitconfig".to_owned())];
        git.extend(https_for_ssh(services));
        if launcher.sandbox.is_some() {
            git.extend(launcher.git_identity.iter().cloned().map(|Setting { key, value }| (key, value)));
            git.push(("core.excludesFile".to_owned(), seen("gitignore")));
            // `git clean` and `git stash -u` would fail to remove them.
            let placeholders = PLACEHOLDER_NAMES.map(|name| format!("/{name}/\n"));
            fs::write(self.path().join("gitignore"), placeholders.concat())?;
            if let Some(real_git) = launcher.survey.git.program().and_then(|git| git.canonicalize().ok()) {
                let real_git = shell_quoted(&real_git.to_string_lossy());
                self.script(
                    "git",
                    &format!("exec {} helper git -- {real_git} \"$@\"", seen("bin/keyleash")),
                )?;
            }
        } else {
            std::os::unix::fs::symlink(env::current_exe()?, self.path().join("bin/keyleash"))?;
        }
        fs::write(self.path().join("gitconfig"), git.iter().map(git_setting).collect::<String>())?;
        self.script("keyleash-env", &format!("{}exec \"$@\"", exports(&own)))?;

        let (bin, path) =
            (self.seen.join("bin"), variables.get(&OsString::from("PATH")).cloned().unwrap_or_default());
        let others = env::split_paths(&path).filter(|folder| *folder != bin);
        variables.insert("PATH".into(), env::join_paths([bin.clone()].into_iter().chain(others))?);
        variables.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }

    fn script(&self, name: &str, body: &str) -> Result<()> {
        let path = self.path().join("bin").join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n"))?;
        Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
    }
}

/// An agent has no SSH key, so the SSH remotes of a granted host are reached over HTTPS.
fn https_for_ssh(services: &[ServiceInfo]) -> BTreeSet<(String, String)> {
    let origins =
        services.iter().flat_map(|service| &service.origins).filter_map(|origin| Url::parse(origin).ok());
    let mut rewrites = BTreeSet::new();
    for url in origins.filter(|url| url.scheme() == "https") {
        let Some(host) = url.domain() else { continue };
        for ssh in [format!("git@{host}:"), format!("ssh://git@{host}/"), format!("ssh://git@{host}:22/")] {
            rewrites.insert((format!("url.{url}.insteadOf"), ssh));
        }
    }
    rewrites
}

fn git_setting((key, value): &(String, String)) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header = section
        .split_once('.')
        .map_or(section.to_owned(), |(section, sub)| format!("{section} {}", quoted(sub)));
    format!("[{header}]\n\t{name} = {}\n", quoted(value))
}
