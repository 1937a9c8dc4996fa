//! `[server]`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::problem::Fault;

const STORE_SCHEMES: [&str; 4] = ["redis", "rediss", "redis+sentinel", "rediss+sentinel"];

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    pub gateway: SocketAddr,
    pub console: SocketAddr,
    pub tls: Option<Tls>,
    /// States that something in front of the listeners provides TLS.
    pub external_tls: bool,
    #[schemars(with = "Option<String>")]
    pub console_url: Option<Url>,
    /// The URL of Redis, for a cluster.
    pub store: Option<String>,
    pub parent_proxy: Option<super::ParentProxy>,
}

/// Paths as written: relative to the policy file.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            gateway: (Ipv4Addr::LOCALHOST, 7700).into(),
            console: (Ipv4Addr::LOCALHOST, 7701).into(),
            tls: None,
            external_tls: false,
            console_url: None,
            store: None,
            parent_proxy: None,
        }
    }
}

impl Server {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let exposed = [self.gateway, self.console].into_iter().find(|address| !address.ip().is_loopback());
        if let Some(address) = exposed.filter(|_| self.tls.is_none() && !self.external_tls) {
            return Err(Fault::new(format!("{address} is not a loopback address, so it needs TLS"))
                .help("set `tls`, or `external_tls = true` if something in front provides it"));
        }
        if self.gateway == self.console && self.gateway.port() != 0 {
            return Err(Fault::new("the gateway and the console need different addresses"));
        }
        if self.console_url.as_ref().is_some_and(|url| !matches!(url.path(), "" | "/") && url.has_host()) {
            return Err(
                Fault::new("`console_url` can have no path").help("give the console a host name of its own")
            );
        }
        if self.console_url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
            return Err(Fault::new("`console_url` must start with https:// or http://"));
        }
        let is_redis =
            |url: &str| url.split_once("://").is_some_and(|(scheme, _)| STORE_SCHEMES.contains(&scheme));
        if self.store.as_deref().is_some_and(|url| !is_redis(url)) {
            return Err(Fault::new(format!(
                "`store` is a URL whose scheme is one of {}",
                STORE_SCHEMES.join(", ")
            )));
        }
        Ok(())
    }
}
