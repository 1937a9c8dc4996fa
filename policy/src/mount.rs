//! Where services live: a scheme, a host or a pattern of hosts, a port and a base path.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;

use crate::grant::is_name;
use crate::host::{split_port, split_url};
use crate::problem::Fault;
use crate::{Authority, Host, Origin, Scheme};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mount {
    pub service: usize,
    pub scheme: Scheme,
    pub hosts: Hosts,
    pub port: u16,
    /// As written, without a trailing slash.
    pub base_path: String,
    base: Vec<String>,
    pub serves_api: bool,
    pub serves_git: bool,
    /// Whether the start of the host stands for the first segment of the path, as a bucket's name does.
    pub is_virtual: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hosts {
    One(Host),
    /// Every name that ends in `suffix`, which is empty or starts with a dot. `{name}.suffix` makes what
    /// comes before the suffix a parameter; `*.suffix` makes the whole name the parameter `host`.
    Under {
        suffix: String,
        name: Option<String>,
    },
}

impl Mount {
    pub fn parse(service: usize, url: &str) -> Result<Self, Fault> {
        let (scheme, authority, path) = split_url(url).map_err(Fault::new)?;
        let (host, port) = split_port(authority, scheme.default_port()).map_err(Fault::new)?;
        let base_path = path.trim_end_matches('/');
        let base = match base_path {
            "" => Vec::new(),
            _ if path.contains(['?', '#']) => {
                return Err(Fault::new("a service's URL has no query or fragment"));
            }
            _ => crate::path::segments(base_path)
                .map_err(Fault::new)?
                .into_iter()
                .map(Cow::into_owned)
                .collect(),
        };
        Ok(Self {
            service,
            scheme,
            hosts: Hosts::parse(host)?,
            port,
            base_path: base_path.into(),
            base,
            serves_api: true,
            serves_git: true,
            is_virtual: false,
        })
    }

    pub fn git_only(self) -> Self {
        Self { serves_api: false, ..self }
    }

    pub fn virtual_hosts(&self, name: &str) -> Option<Self> {
        let Hosts::One(Host::Name(host)) = &self.hosts else { return None };
        let hosts = Hosts::Under { suffix: format!(".{host}"), name: Some(name.into()) };
        self.base.is_empty().then(|| Self { hosts, is_virtual: true, ..self.clone() })
    }

    pub fn origin(&self) -> Option<Origin> {
        let Hosts::One(host) = &self.hosts else { return None };
        Some(Origin { scheme: self.scheme, authority: Authority { host: host.clone(), port: self.port } })
    }

    pub fn param_name(&self) -> Option<&str> {
        match &self.hosts {
            Hosts::One(_) => None,
            Hosts::Under { name, .. } => Some(name.as_deref().unwrap_or("host")),
        }
    }

    /// The parameter that a pattern of hosts takes from `host`.
    pub fn param<'a>(&'a self, host: &'a Host) -> Option<(&'a str, &'a str)> {
        let (Hosts::Under { suffix, name }, Host::Name(host)) = (&self.hosts, host) else { return None };
        let start = host.strip_suffix(suffix.as_str())?;
        Some((self.param_name()?, if name.is_some() { start } else { host }))
    }

    /// The segments below the base path.
    pub fn strip<'s, 'a>(
        &self,
        segments: &'s [Cow<'a, str>],
        same: fn(&str, &str) -> bool,
    ) -> Option<&'s [Cow<'a, str>]> {
        let (start, rest) = segments.split_at_checked(self.base.len())?;
        let rest = if rest.is_empty() { &[Cow::Borrowed("")] } else { rest };
        self.base.iter().zip(start).all(|(a, b)| same(a, b)).then_some(rest)
    }

    fn suffix(&self) -> Option<&str> {
        match &self.hosts {
            Hosts::One(_) => None,
            Hosts::Under { suffix, .. } => Some(suffix),
        }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{}://{host}", self.scheme)?,
            Hosts::Under { suffix, name: None } => write!(f, "{}://*{suffix}", self.scheme)?,
            Hosts::Under { suffix, name: Some(name) } => write!(f, "{}://{{{name}}}{suffix}", self.scheme)?,
        }
        if self.port != self.scheme.default_port() {
            write!(f, ":{}", self.port)?;
        }
        f.write_str(&self.base_path)
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, Fault> {
        let (first, suffix) = text.split_once('.').unwrap_or((text, ""));
        let name =
            first.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(|name| is_name(name));
        if first != "*" && name.is_none() {
            return text
                .parse()
                .map(Self::One)
                .map_err(|error| Fault::new(format!("`{text}` is not a host: {error}")));
        }
        let suffix = match suffix.parse() {
            _ if suffix.is_empty() => String::new(),
            Ok(Host::Name(suffix)) => format!(".{suffix}"),
            _ => {
                return Err(
                    Fault::new(format!("`{text}` is not a pattern of hosts")).help("write *.example.com")
                );
            }
        };
        Ok(Self::Under { suffix, name: name.map(str::to_owned) })
    }
}

/// Each list holds the mounts of one host and port, longest base path first.
#[derive(Debug, Default)]
pub(crate) struct Mounts {
    exact: HashMap<Authority, Vec<Mount>>,
    patterns: HashMap<String, HashMap<u16, Vec<Mount>>>,
}

impl Mounts {
    /// Fails with the index of the service that is already there.
    pub fn insert(&mut self, mount: Mount) -> Result<(), usize> {
        let list = match mount.origin() {
            Some(origin) => self.exact.entry(origin.authority).or_default(),
            None => self
                .patterns
                .entry(mount.suffix().unwrap_or_default().into())
                .or_default()
                .entry(mount.port)
                .or_default(),
        };
        match list.iter().find(|other| other.base_path.eq_ignore_ascii_case(&mount.base_path)) {
            Some(other) if *other == mount => return Ok(()),
            Some(other) => return Err(other.service),
            None => list.push(mount),
        }
        list.sort_by_key(|mount| std::cmp::Reverse(mount.base.len()));
        Ok(())
    }

    /// A host that a service names outright is never reached through a pattern; of patterns, the longest wins.
    pub fn at(&self, authority: &Authority) -> &[Mount] {
        let by_pattern = || {
            let Host::Name(name) = &authority.host else { return None };
            let suffixes = name.match_indices('.').filter_map(|(start, _)| name.get(start..));
            suffixes.chain([""]).find_map(|suffix| self.patterns.get(suffix)?.get(&authority.port))
        };
        self.exact.get(authority).or_else(by_pattern).map_or(&[], Vec::as_slice)
    }
}
