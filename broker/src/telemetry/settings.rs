//! The settings of one `serve` process. They differ between nodes, so they are variables and not policy.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use keyleash_policy::{Origin, parse_duration};

use crate::random;

const SHORTEST_METRICS_KEY: usize = 16;

pub struct Settings {
    pub log_level: tracing::Level,
    pub json_logs: bool,
    /// How long it goes on taking calls, unready, once it is asked to stop.
    pub drain: Duration,
    /// How long calls under way may then take to finish.
    pub grace: Option<Duration>,
    pub(super) metrics_key_digest: Option<String>,
    pub(super) collector: Option<Collector>,
}

/// Where spans go.
#[derive(Clone)]
pub(super) struct Collector {
    pub url: Uri,
    pub headers: HeaderMap,
    /// The share of calls that is traced.
    pub sample: f64,
}

impl Settings {
    pub fn from_environment() -> anyhow::Result<Self> {
        let duration = |text: &str| parse_duration(text).map_err(|error| anyhow!("{error}"));
        let headers = read("KEYLEASH_TRACES_HEADERS", headers)?.unwrap_or_default();
        let sample = read("KEYLEASH_TRACES_SAMPLE", share)?.unwrap_or(1.0);
        Ok(Self {
            log_level: read("KEYLEASH_LOG", |text| Ok(text.parse()?))?.unwrap_or(tracing::Level::INFO),
            json_logs: read("KEYLEASH_LOG_FORMAT", is_json)?.unwrap_or(false),
            drain: read("KEYLEASH_DRAIN", duration)?.unwrap_or_default(),
            grace: read("KEYLEASH_GRACE", duration)?,
            metrics_key_digest: read("KEYLEASH_METRICS_KEY", key_digest)?,
            collector: read("KEYLEASH_TRACES_URL", url)?.map(|url| Collector { url, headers, sample }),
        })
    }
}

/// No error quotes the value, which may be a credential.
fn read<T>(name: &str, parse: impl Fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    let value = std::env::var(name).unwrap_or_default();
    Some(value.trim()).filter(|text| !text.is_empty()).map(parse).transpose().context(name.to_owned())
}

fn is_json(text: &str) -> anyhow::Result<bool> {
    let is_json = text.eq_ignore_ascii_case("json");
    ensure!(is_json || text.eq_ignore_ascii_case("text"), "the formats are `text` and `json`");
    Ok(is_json)
}

fn key_digest(key: &str) -> anyhow::Result<String> {
    ensure!(key.len() >= SHORTEST_METRICS_KEY, "it needs at least {SHORTEST_METRICS_KEY} characters");
    Ok(random::key_digest(key))
}

/// A bare origin gets OTLP's usual path.
fn url(text: &str) -> anyhow::Result<Uri> {
    let (origin, path) = Origin::split_url(text)?;
    Ok(format!("{origin}{}", if matches!(path, "" | "/") { "/v1/traces" } else { path }).parse()?)
}

fn share(text: &str) -> anyhow::Result<f64> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).context("write a number from 0 to 1")
}

fn headers(text: &str) -> anyhow::Result<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_encoding::percent_decode_str(value.trim()).collect();
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::from_str(name.trim()).ok()?, value))
    };
    text.split(',').map(header).collect::<Option<_>>().context("write name=value pairs, with commas between")
}
