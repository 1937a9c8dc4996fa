//! `[agents.NAME.sandbox]` and the server's `parent_proxy`.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Bytes, Period};
use crate::problem::Fault;
use crate::{Authority, Host, Origin, Scheme};

/// What `keyleash run` adds to an agent's sandbox, and takes from it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sandbox {
    /// Paths on the launcher's machine: absolute, under `~/`, or relative to the working folder.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hide: Vec<String>,
    /// Variables to pass in. A name that ends in `*` is a prefix.
    pub env: Vec<String>,
    pub set: BTreeMap<String, String>,
    /// The ports that `--forward` may name.
    pub forward: Vec<NonZeroU16>,
    pub memory: Option<Bytes>,
    pub cpu_time: Option<Period>,
    pub processes: Option<NonZeroU64>,
}

impl Sandbox {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let is_odd = |path: &&String| {
            let is_other_home = path.starts_with('~') && *path != "~" && !path.starts_with("~/");
            path.trim_end_matches('/').is_empty() || path.contains(['\0', '$', '*']) || is_other_home
        };
        if let Some(path) = [&self.read, &self.write, &self.hide].into_iter().flatten().find(is_odd) {
            return Err(Fault::new(format!("`{}` cannot be a path of the sandbox", path.escape_debug()))
                .help("name one file or folder below /, as /srv/data, ~/notes or build; nothing else is expanded"));
        }
        let passed =
            self.env.iter().map(|name| name.strip_suffix('*').filter(|it| !it.is_empty()).unwrap_or(name));
        passed.chain(self.set.keys().map(String::as_str)).try_for_each(crate::load::check_variable)?;
        if self.memory.is_some_and(|size| size.0 < 1 << 20)
            || self.cpu_time.is_some_and(|time| time.0.as_secs() == 0)
        {
            return Err(Fault::new("`memory` is at least 1MiB, and `cpu_time` at least 1s"));
        }
        Ok(())
    }
}

/// The proxy through which the gateway makes its own connections.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "ParentProxyTable")]
#[schemars(with = "ParentProxyTable")]
pub struct ParentProxy {
    pub address: Authority,
    /// A user's name, and the name of the secret that is its password.
    pub login: Option<(String, String)>,
    /// Hosts in lower case, and suffixes that start with a dot.
    direct: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ParentProxyTable {
    url: String,
    user: Option<String>,
    secret: Option<String>,
    #[serde(default)]
    direct: Vec<String>,
}

impl ParentProxy {
    /// Whether `host` is dialled without the proxy.
    pub fn is_direct(&self, host: &Host) -> bool {
        let host = host.to_string();
        self.direct
            .iter()
            .any(|entry| if entry.starts_with('.') { host.ends_with(entry) } else { host == *entry })
    }
}

impl TryFrom<ParentProxyTable> for ParentProxy {
    type Error = String;

    fn try_from(ParentProxyTable { url, user, secret, direct }: ParentProxyTable) -> Result<Self, String> {
        let (origin, path) =
            Origin::split_url(&url).map_err(|error| format!("the parent proxy's `url`: {error}"))?;
        if origin.scheme != Scheme::Http || !matches!(path, "" | "/") {
            return Err("the parent proxy's `url` is http://HOST:PORT".into());
        }
        if user.is_some() != secret.is_some() || user.as_ref().is_some_and(|user| user.contains(':')) {
            return Err("the parent proxy takes both `user`, with no colon, and `secret`, or neither".into());
        }
        let entry = |text: &String| {
            let (dot, name) = text.strip_prefix("*.").map_or(("", text.as_str()), |suffix| (".", suffix));
            let host =
                name.parse::<Host>().map_err(|error| format!("`{text}` is not a host or *.SUFFIX: {error}"));
            host.map(|host| format!("{dot}{host}"))
        };
        let direct = direct.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(Self { address: origin.authority, login: user.zip(secret), direct })
    }
}
