//! A URL to which Keyleash itself sends a secret.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Authority, Host, Origin, Scheme};

/// Written as a URL, or as a table with `url` and a service's `connect_to`, `private` and `ca_file`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub origin: Origin,
    /// The path and query as written, which may be empty.
    pub target: String,
    pub connect_to: Option<Authority>,
    pub private: bool,
    /// As written: relative to the policy file.
    pub ca_file: Option<PathBuf>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    pub url: String,
    pub connect_to: Option<String>,
    #[serde(default)]
    pub private: bool,
    pub ca_file: Option<PathBuf>,
}

impl Endpoint {
    pub fn path(&self) -> &str {
        self.target.split('?').next().filter(|path| !path.is_empty()).unwrap_or("/")
    }

    pub(super) fn at(url: &str) -> Result<Self, String> {
        Self::checked(Table { url: url.into(), ..Table::default() })
    }

    pub(super) fn google() -> Self {
        let authority = Authority { host: Host::Name("oauth2.googleapis.com".into()), port: 443 };
        let origin = Origin { scheme: Scheme::Https, authority };
        Self { origin, target: "/token".into(), connect_to: None, private: false, ca_file: None }
    }

    pub(super) fn checked(Table { url, connect_to, private, ca_file }: Table) -> Result<Self, String> {
        let (origin, target) = Origin::split_url(&url).map_err(|error| error.to_string())?;
        if target.contains('#') || url.parse::<http::Uri>().is_err() {
            return Err(format!("`{}` is not a URL that can be requested", url.escape_debug()));
        }
        let connect_to = connect_to.map(|text| Authority::parse(&text, origin.authority.port));
        let connect_to = connect_to.transpose().map_err(|error| error.to_string())?;
        if origin.scheme == Scheme::Http
            && !connect_to.as_ref().unwrap_or(&origin.authority).host.is_loopback()
        {
            return Err("a secret would cross the network in the clear; use https://".into());
        }
        Ok(Self { origin, target: target.into(), connect_to, private, ca_file })
    }
}

/// Displays as its URL.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.target)
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UrlOrTable)
    }
}

crate::schema::read_as!(Endpoint, crate::schema::text_or::<Table>);

struct UrlOrTable;

impl<'de> Visitor<'de> for UrlOrTable {
    type Value = Endpoint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, or a table with `url`")
    }

    fn visit_str<E: de::Error>(self, url: &str) -> Result<Endpoint, E> {
        Endpoint::at(url).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Endpoint, A::Error> {
        Endpoint::checked(Table::deserialize(MapAccessDeserializer::new(map))?).map_err(de::Error::custom)
    }
}
