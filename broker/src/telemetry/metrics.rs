//! `GET /metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State;
use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;
use keyleash_sdk::{ApprovalQuery, Code, Role};

use super::counters::{BUCKETS, Series, TIERS};
use super::why_unready;
use crate::broker::Broker;
use crate::identities::require_any;
use crate::limits::{Gauge, Usage};
use crate::listen::bearer;
use crate::openapi::Headed;
use crate::random;
use crate::refusal::{Refusal, Refused};

/// Label values are never an agent's text, and hold nothing that needs escaping.
#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

pub async fn scrape(State(broker): State<Arc<Broker>>, headers: HeaderMap) -> Refused<Headed<String>> {
    check_key(&broker, headers.get(AUTHORIZATION).and_then(bearer).unwrap_or_default())?;
    let (mut page, series) = (Page::default(), broker.telemetry.counters.all());
    calls(&mut page, &series);
    upstreams(&mut page, &broker, &series);
    agents(&mut page, &broker);
    people(&mut page, &broker);
    process(&mut page, &broker);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text))
}

/// The metrics key opens this page alone, so that a scraper needs no role.
fn check_key(broker: &Broker, key: &str) -> Refused<()> {
    if broker.telemetry.metrics_key_digest.get() == Some(&random::key_digest(key)) {
        return Ok(());
    }
    let unknown =
        || Refusal::new(Code::Unauthenticated, "the metrics need KEYLEASH_METRICS_KEY or a user's key");
    require_any(&broker.users.authenticate(key).ok_or_else(unknown)?, &[Role::Security, Role::Admin])
}

fn calls(page: &mut Page, all: &[(String, String, Arc<Series>)]) {
    page.family("calls_total", "counter", "Calls that were allowed.");
    for (agent, service, series) in all.iter().filter(|(_, service, _)| !service.is_empty()) {
        for (tier, count) in TIERS.iter().zip(&series.allowed) {
            page.sample(&[("agent", agent), ("service", service), ("tier", tier)], count.get());
        }
    }
    page.family("refusals_total", "counter", "Calls that got a refusal, from the policy or for a failure.");
    for (agent, service, series) in all {
        for (code, count) in &*series.refused.lock() {
            page.sample(&[("agent", agent), ("service", service), ("code", code)], count);
        }
    }
}

fn upstreams(page: &mut Page, broker: &Broker, all: &[(String, String, Arc<Series>)]) {
    let config = broker.config();
    let mut services: BTreeMap<&str, Vec<&Series>> =
        config.policy.services().iter().map(|service| (service.name.as_str(), Vec::new())).collect();
    for (_, service, series) in all.iter().filter(|(_, service, _)| !service.is_empty()) {
        services.entry(service).or_default().push(series);
    }
    page.family("upstream_replies_total", "counter", "Replies from upstreams, by class of status.");
    for (service, series) in &services {
        for class in 0..5 {
            let count: u64 = series.iter().filter_map(|series| Some(series.replies.get(class)?.get())).sum();
            page.sample(&[("service", service), ("status", &format!("{}xx", class + 1))], count);
        }
    }
    page.family("masked_replies_total", "counter", "Replies in which a secret was masked.");
    for (service, series) in &services {
        page.sample(&[("service", service)], series.iter().map(|series| series.masked.get()).sum::<u64>());
    }
    page.family("upstream_delay_seconds", "histogram", "From allowing a call to the head of its reply.");
    for (service, series) in &services {
        let bounds =
            BUCKETS.iter().map(|millis| (*millis as f64 / 1e3).to_string()).chain(["+Inf".to_owned()]);
        let mut count = 0;
        for (bucket, bound) in bounds.enumerate() {
            count += series.iter().filter_map(|series| Some(series.delays.get(bucket)?.get())).sum::<u64>();
            page.part("_bucket", &[("service", service), ("le", &bound)], count);
        }
        let micros: u64 = series.iter().map(|series| series.delay_micros.get()).sum();
        page.part("_sum", &[("service", service)], micros as f64 / 1e6);
        page.part("_count", &[("service", service)], count);
    }
}

fn agents(page: &mut Page, broker: &Broker) {
    let config = broker.config();
    let names = || config.policy.agents().iter().map(|agent| &agent.name);
    let usages: Vec<_> = names().map(|name| (name, broker.tokens.tree().usage(name))).collect();
    let mut gauge = |family, help, of: fn(&Usage) -> &Gauge| {
        page.family(family, "gauge", help);
        usages.iter().for_each(|(agent, usage)| page.sample(&[("agent", agent)], of(usage).used()));
    };
    gauge("tokens", "Tokens that are live or can be renewed.", |usage| &usage.tokens);
    gauge("open_calls", "Calls, holds and streams under way.", |usage| &usage.calls);
    gauge("open_connections", "Connections from agents.", |usage| &usage.connections);
    page.family("agent_killed", "gauge", "1 while the agent may start no task.");
    names()
        .for_each(|agent| page.sample(&[("agent", agent)], u8::from(broker.agents.stopped(agent).is_some())));
}

fn people(page: &mut Page, broker: &Broker) {
    let pending = broker.approvals.list(&ApprovalQuery::default());
    page.family("approvals_pending", "gauge", "Requests that wait for a person.");
    page.sample(&[], pending.len());
    page.family("approval_longest_wait_seconds", "gauge", "The age of the oldest pending request.");
    page.sample(
        &[],
        pending.first().map_or(0, |oldest| Timestamp::now().duration_since(oldest.created).as_secs()),
    );

    page.family("events_total", "counter", "Audit records other than calls, by kind.");
    for ((kind, refused), count) in broker.audit.events.all() {
        page.sample(&[("kind", &kind), ("refused", &refused)], count);
    }

    let channels = broker.notifier.statuses();
    page.family("channel_failing", "gauge", "1 while a channel has a problem.");
    for channel in &channels {
        page.sample(&[("channel", &channel.name)], u8::from(channel.problem.is_some()));
    }
    page.family("channel_messages_total", "counter", "Messages that were delivered or given up on.");
    for channel in &channels {
        page.sample(&[("channel", &channel.name), ("outcome", &"delivered")], channel.delivered);
        page.sample(&[("channel", &channel.name), ("outcome", &"failed")], channel.failed);
    }
}

fn process(page: &mut Page, broker: &Broker) {
    page.family("ready", "gauge", "1 while this node takes calls.");
    page.sample(&[], u8::from(why_unready(broker).is_none()));
    page.family("info", "gauge", "This node's version, and the digest of its policy.");
    page.sample(&[("version", &env!("CARGO_PKG_VERSION")), ("policy", &broker.config().policy.digest())], 1);
    page.family("start_time_seconds", "gauge", "When this node started, in Unix time.");
    page.sample(&[], broker.telemetry.started.as_second());
    page.family("spans_dropped_total", "counter", "Spans that did not reach the collector.");
    page.sample(&[], broker.telemetry.exporter.get().map_or(0, |exporter| exporter.dropped.get()));
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        writeln!(self.text, "# HELP keyleash_{name} {help}\n# TYPE keyleash_{name} {kind}").ok();
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.part("", labels, value);
    }

    fn part(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        writeln!(self.text, "keyleash_{}{suffix}{labels} {value}", self.family).ok();
    }
}
