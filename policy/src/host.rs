//! Hosts are parsed once, strictly, so that policy, credential, dial and certificate check agree.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidHost(&'static str);

/// A lower-case DNS name with no trailing dot, or an address. Displays as in a URL.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(Arc<str>),
    Ip(IpAddr),
}

impl Host {
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => &**name == "localhost",
            Self::Ip(ip) => ip.to_canonical().is_loopback(),
        }
    }
}

impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let ip: Ipv6Addr =
                inner.parse().map_err(|_| InvalidHost("only an IPv6 address goes in brackets"))?;
            return Ok(Self::Ip(ip.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.len() > 253 || !name.split('.').all(|label| (1..=63).contains(&label.len())) {
            return Err(InvalidHost("a host name has labels of 1 to 63 characters, and 253 in all"));
        }
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(InvalidHost("a host name has only ASCII letters, digits, `-`, `_` and `.`"));
        }
        // Resolvers read `0x7f.1` and `2130706433` as addresses.
        let last = name.rsplit('.').next().unwrap_or(name);
        if last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x") || last.starts_with("0X")
        {
            let ip: Ipv4Addr =
                name.parse().map_err(|_| InvalidHost("an IPv4 address is four decimal numbers"))?;
            return Ok(Self::Ip(ip.into()));
        }
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return Ok(Self::Name(name.to_ascii_lowercase().into()));
        }
        Ok(Self::Name(name.into()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Ip(IpAddr::V4(ip)) => ip.fmt(f),
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

/// A host and port. Displays with the port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Authority {
    pub host: Host,
    pub port: u16,
}

impl Authority {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, InvalidHost> {
        let (host, port) = split_port(text, default_port)?;
        Ok(Self { host: host.parse()?, port })
    }
}

pub(crate) fn split_port(text: &str, default_port: u16) -> Result<(&str, u16), InvalidHost> {
    let Some((host, digits)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Ok((text, default_port));
    };
    match digits.parse() {
        Ok(port @ 1..) if !digits.starts_with('+') => Ok((host, port)),
        _ => Err(InvalidHost("a port is a number from 1 to 65535")),
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

impl FromStr for Scheme {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        [Self::Https, Self::Http]
            .into_iter()
            .find(|scheme| text.eq_ignore_ascii_case(scheme.as_str()))
            .ok_or(NO_SCHEME)
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

const NO_SCHEME: InvalidHost = InvalidHost("a URL starts with https:// or http://");

/// Where a request goes. Displays as a URL, without the scheme's default port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    pub scheme: Scheme,
    pub authority: Authority,
}

impl Origin {
    /// Splits a URL into its origin and the untouched rest, which may be empty.
    pub fn split_url(url: &str) -> Result<(Self, &str), InvalidHost> {
        let (scheme, authority, rest) = split_url(url)?;
        Ok((Self { scheme, authority: Authority::parse(authority, scheme.default_port())? }, rest))
    }

    /// The value of a `Host` header.
    pub fn host_header(&self) -> String {
        if self.authority.port == self.scheme.default_port() {
            self.authority.host.to_string()
        } else {
            self.authority.to_string()
        }
    }
}

pub(crate) fn split_url(url: &str) -> Result<(Scheme, &str, &str), InvalidHost> {
    let (scheme, rest) = url.split_once("://").ok_or(NO_SCHEME)?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains('@') {
        return Err(InvalidHost("a URL must not hold a user name or password"));
    }
    Ok((scheme.parse()?, authority, rest))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host_header())
    }
}
