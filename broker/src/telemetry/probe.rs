//! What the stages of a call tell the metrics and, if the call is traced, its span.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use keyleash_policy::Tier;
use keyleash_sdk::Code;

use super::Telemetry;
use super::counters::Series;
use super::span::Span;
use crate::audit::Subject;

/// Its span ends when it is dropped.
#[derive(Default)]
pub struct Probe {
    series: Option<Arc<Series>>,
    span: Option<Box<Span>>,
}

/// The request, as the audit log quotes it: masked, and with no query.
pub struct Target<'a> {
    pub method: &'a str,
    pub host: Option<&'a str>,
    pub path: &'a str,
    pub tier: Option<Tier>,
}

impl Probe {
    pub(super) fn new(span: Option<Box<Span>>) -> Self {
        Self { series: None, span }
    }

    pub fn decided(&mut self, telemetry: &Telemetry, subject: &Subject<'_>, target: &Target<'_>) {
        let series =
            telemetry.counters.series(subject.agent.unwrap_or_default(), subject.service.unwrap_or_default());
        match (subject.code, target.tier) {
            (Some(code), _) => series.refuse(code),
            (None, tier) => series.allow(tier.unwrap_or(Tier::Irreversible)),
        }
        self.series = Some(series);
        if let Some(span) = &mut self.span {
            span.describe(subject, target);
        }
    }

    pub fn answered(&mut self, status: StatusCode, sent: Instant) {
        if let Some(series) = &self.series {
            series.reply(status, sent.elapsed());
        }
        if let Some(span) = &mut self.span {
            span.answer(status);
        }
    }

    /// An allowed call is over. It has a `code` if the agent got a refusal in place of a reply.
    pub fn ended(&mut self, seq: u64, code: Option<Code>, cut: Option<&str>, masked: bool) {
        if let Some(series) = &self.series {
            code.into_iter().for_each(|code| series.refuse(code));
            if masked {
                series.masked.add(1);
            }
        }
        if let Some(span) = &mut self.span {
            span.conclude(seq, code, cut);
        }
    }
}
