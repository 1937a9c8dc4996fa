//! Finds a package registry's index from the user's own tools, and its download host from the index.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::ACCEPT;
use keyleash_policy::Origin;
use serde_json::Value;
use tokio::process::Command;
use toml_edit::DocumentMut;
use url::Url;

use super::quoted;
use crate::cli::context::variable;
use crate::outbound::{Dialler, Route, Upstream, UpstreamError};

const MOST_REPLACEMENTS: usize = 8;

#[derive(Clone, Copy)]
pub enum Kind {
    Npm,
    Pypi,
    Cargo,
}

impl Kind {
    pub fn of(preset: &str) -> Option<Self> {
        match preset {
            "npm" => Some(Self::Npm),
            "pypi" => Some(Self::Pypi),
            "cargo" => Some(Self::Cargo),
            _ => None,
        }
    }

    /// The lines of the service's table that say where it is.
    pub async fn discover(self, url: Option<String>) -> anyhow::Result<String> {
        let url = match url {
            Some(url) => url,
            None => self
                .configured()
                .await
                .context("cannot tell which registry you use; give its index with --url")?,
        };
        let mut index: Url =
            url.trim_start_matches("sparse+").parse().context("the registry's address is not a URL")?;
        // A login in the URL belongs in the secret store.
        if index.password().is_some() || !index.username().is_empty() {
            index.set_password(None).and(index.set_username("")).ok();
            eprintln!(
                "keyleash: the registry's URL held a login, which was left out; give the service a `credential`"
            );
        }
        let base = index.as_str().trim_end_matches('/');
        let mut lines = format!("url = {}\n", quoted(base));
        let mut found = self.download(base, false).await;
        let is_private = found
            .as_ref()
            .is_err_and(|error| matches!(error.downcast_ref(), Some(UpstreamError::AddressNotAllowed(_))));
        if is_private {
            lines += "private = true\n";
            found = self.download(base, true).await;
        }
        match found {
            Ok(download) => {
                if !download.as_str().starts_with(&format!("{base}/")) {
                    lines += &format!("hosts = [{}]\n", quoted(&self.download_base(&download)));
                }
            }
            Err(error) => {
                let error = format!("{error:#}");
                eprintln!(
                    "keyleash: cannot ask the registry where its downloads are: {}",
                    keyleash_sdk::printable(&error)
                );
                eprintln!("keyleash: if they are on another host, add it: hosts = [\"https://HOST\"]");
            }
        }
        Ok(lines)
    }

    async fn configured(self) -> Option<String> {
        match self {
            Self::Npm => {
                output("npm", &["config", "get", "registry"]).await.map(|text| text.trim().to_owned())
            }
            Self::Pypi => match variable("PIP_INDEX_URL").or(variable("UV_DEFAULT_INDEX")) {
                Some(url) => Some(url),
                // Only pip's help gives the index in force, whether configured or built in.
                None => {
                    let help = output("python3", &["-m", "pip", "install", "--help"]).await?;
                    let url = help.split_once("--index-url")?.1.split_once("(default")?.1.split_once(')')?.0;
                    Some(url.split_whitespace().collect())
                }
            },
            Self::Cargo => {
                let home = variable("CARGO_HOME")
                    .map(PathBuf::from)
                    .or_else(|| Some(dirs::home_dir()?.join(".cargo")))?;
                cargo_mirror(&home).or_else(|| cargo_default(&home))
            }
        }
    }

    /// Where the registry says that one well-known package is.
    async fn download(self, index: &str, private: bool) -> anyhow::Result<Url> {
        let (path, accept) = match self {
            Self::Npm => ("ms", "application/vnd.npm.install-v1+json, application/json"),
            Self::Pypi => ("pip/", "text/html"),
            Self::Cargo => ("config.json", "application/json"),
        };
        let url: Url = format!("{index}/{path}").parse()?;
        Origin::split_url(url.as_str())?;
        let upstream = Upstream::new(Dialler::new(Vec::new()), Route { private, ..Route::default() })?;
        let reply = upstream
            .fetch(http::Request::get(url.as_str()).header(ACCEPT, accept).body(Bytes::new())?)
            .await?;
        ensure!(reply.status().is_success(), "it answered {}", reply.status());
        let json = || serde_json::from_slice::<Value>(reply.body()).ok();
        let link = match self {
            Self::Npm => json().and_then(|found| {
                Some(
                    found
                        .get("versions")?
                        .as_object()?
                        .values()
                        .next()?
                        .pointer("/dist/tarball")?
                        .as_str()?
                        .to_owned(),
                )
            }),
            Self::Pypi => {
                let page = String::from_utf8_lossy(reply.body());
                page.split('"')
                    .find(|link| link.contains(".whl") || link.contains(".tar.gz"))
                    .map(str::to_owned)
            }
            Self::Cargo => json().and_then(|config| Some(format!("{}/", config.get("dl")?.as_str()?))),
        };
        Ok(url.join(&link.context("its reply has no download link")?)?)
    }

    /// npm's patterns start at the package's name; the others take any folder.
    fn download_base(self, download: &Url) -> String {
        match (self, download.as_str().rsplit_once("/ms/-/")) {
            (Self::Npm, Some((base, _))) => base.to_owned(),
            _ => download.origin().ascii_serialization(),
        }
    }
}

/// Runs outside the working folder, where an agent could have left settings or a module named like a tool.
async fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let done =
        Command::new(program).args(arguments).current_dir("/").env("COLUMNS", "500").output().await.ok()?;
    String::from_utf8(done.stdout).ok().filter(|_| done.status.success())
}

fn cargo_mirror(home: &Path) -> Option<String> {
    let text = ["config.toml", "config"]
        .into_iter()
        .find_map(|name| std::fs::read_to_string(home.join(name)).ok())?;
    let config: DocumentMut = text.parse().ok()?;
    let get = |table: &str, name: &str, key: &str| config.get(table)?.get(name)?.get(key)?.as_str();
    let name = std::iter::successors(Some("crates-io"), |name| get("source", name, "replace-with"))
        .take(MOST_REPLACEMENTS)
        .last()?;
    get("source", name, "registry").or(get("registries", name, "index")).map(str::to_owned)
}

/// Cargo names the folder of each sparse index that it has used `HOST-HASH`.
fn cargo_default(home: &Path) -> Option<String> {
    let folders = std::fs::read_dir(home.join("registry/index"))
        .ok()?
        .flatten()
        .filter(|folder| !folder.path().join(".git").exists());
    let mut hosts: Vec<String> = folders
        .filter_map(|folder| Some(folder.file_name().to_str()?.rsplit_once('-')?.0.to_owned()))
        .collect();
    hosts.sort();
    hosts.dedup();
    <[String; 1]>::try_from(hosts).ok().map(|[host]| format!("https://{host}"))
}
