//! From a request to the service and operations that it names.

use std::borrow::Cow;

use http::{HeaderMap, Method};

use crate::denial::brief;
use crate::reading::Reading;
use crate::route::Case;
use crate::{Call, Denial, Origin, Policy, overrides, path};

/// A request as it will be sent upstream.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a Method,
    pub origin: &'a Origin,
    /// Still percent-encoded.
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub websocket: bool,
}

impl Policy {
    pub fn describe<'a>(&'a self, request: Request<'a>) -> Result<Call<'a>, Denial> {
        let Request { method, origin, .. } = request;
        let mounts = self.mounts.at(&origin.authority);
        let mounts = || mounts.iter().filter(|mount| mount.scheme == origin.scheme);
        if mounts().next().is_none() {
            return Err(Denial::host_not_allowed(origin));
        }
        let query = request.query.unwrap_or_default();
        overrides::check_headers(request.headers)?;
        overrides::check_form(query.as_bytes())?;

        let unknown = || {
            Denial::not_granted(
                format!("{method} {} is not an operation of any service at {origin}", brief(request.path)),
                "Use a granted operation (GET /v1/self lists them), or ask the agent's owner to add this one.",
            )
        };
        let mut segments = path::segments(request.path)?;
        let host = &origin.authority.host;
        if let Some((_, first)) = mounts().find(|mount| mount.is_virtual).and_then(|mount| mount.param(host))
        {
            segments.insert(0, first.into());
        }
        let resplit = path::resplit(&segments);
        let (mount, below) =
            mounts().find_map(|mount| Some((mount, mount.strip(&segments, str::eq)?))).ok_or_else(unknown)?;
        let loosest = resplit.as_ref().unwrap_or(&segments);
        if mounts()
            .find(|other| other.strip(loosest, str::eq_ignore_ascii_case).is_some())
            .is_some_and(|other| !std::ptr::eq(other, mount))
        {
            return Err(Denial::ambiguous(
                "the path could belong to two services",
                "Write the path as the API's reference does.",
            ));
        }
        let service = self.services.get(mount.service).ok_or_else(unknown)?;
        let host = match mount.param(host) {
            Some(_) if mount.is_virtual => None,
            Some((name, value)) => Some((name, value.into())),
            None => service.host_param.then(|| ("host", host.to_string().into())),
        };
        let read = |segments: &[Cow<'a, str>], case: &mut Case| {
            let routers = [(mount.serves_git, &service.git_router), (mount.serves_api, &service.router)];
            let routes = routers
                .into_iter()
                .filter(|(is_served, _)| *is_served)
                .find_map(|(_, router)| router.find(method, segments, case))?;
            Some(Reading::new(service, routes, segments, host.clone()))
        };

        let mut case = Case::Exact;
        let plain = read(below, &mut case).ok_or_else(unknown)?;
        let mut others = Vec::new();
        let resplit = resplit.as_ref().and_then(|segments| mount.strip(segments, str::eq));
        if let Some(segments) = resplit {
            match read(segments, &mut case) {
                Some(other) => others.push(other),
                None if service.keeps_encoded_slashes => {}
                None => {
                    return Err(Denial::ambiguous(
                        "with its encoded slash decoded, the path is not an operation",
                        "If the API keeps %2F inside a segment, ask the agent's owner to set keeps_encoded_slashes on the service.",
                    ));
                }
            }
        }
        // Servers that ignore case or a trailing slash may reach a more specific operation.
        for segments in [below].into_iter().chain(resplit) {
            let trimmed = segments.split_last().filter(|(last, _)| last.is_empty()).map(|(_, start)| start);
            let lenient = (case == Case::NearMiss).then_some(segments).into_iter().chain(trimmed);
            others.extend(
                lenient
                    .filter_map(|segments| read(segments, &mut Case::Ignored))
                    .filter(|other| !other.shares_routes(&plain)),
            );
        }
        if others.iter().any(|other| other.protocol() != plain.protocol()) {
            return Err(Denial::ambiguous(
                "a server could read this path as another protocol's",
                "Write the path as the API's reference does.",
            ));
        }
        Call::new(self, service, request, plain, others)
    }

    /// Where a base-URL path, `/s/{service}/{rest}`, leads: the origin and the upstream's path.
    pub fn locate(&self, path: &str) -> Result<(&Origin, String), Denial> {
        if let Some(name) = path.strip_prefix(crate::AUTHORIZE_PATH) {
            return self.locate_action(name);
        }
        let named = path.strip_prefix("/s/").unwrap_or_default();
        let (name, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
        let located = self.service(name).and_then(|service| service.locate(rest));
        located.ok_or_else(|| Denial::host_not_allowed(format_args!("/s/{}", brief(name))))
    }
}
