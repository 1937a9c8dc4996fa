//! What is known of a call so far, so that whichever stage decides it can write a full record.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use http::{Method, Uri};
use keyleash_policy::{Authority, Call, Decision, Link, Tier};
use keyleash_sdk::Code;
use serde::Serialize;

use super::outcome::Outcome;
use super::outgoing::Destination;
use crate::approvals::Consent;
use crate::audit::Subject;
use crate::broker::{Broker, Config};
use crate::containment::{Bill, Lookout, Tally};
use crate::listen::Seat;
use crate::refusal::{Refusal, Refused};
use crate::telemetry::{Probe, Target};
use crate::tokens::{Claims, Node, Rejected, Spent};

/// The most that a record quotes of any one text of the agent's.
const LONGEST_QUOTE: usize = 2048;

pub struct Trail<'a> {
    pub broker: &'a Arc<Broker>,
    pub seat: &'a Arc<Seat>,
    /// What the call is judged by.
    pub config: Arc<Config>,
    /// From the moment that the call is on record as allowed.
    pub outcome: Option<Outcome>,
    /// For a call with a body, and for a WebSocket.
    pub lookout: Option<Arc<Lookout>>,
    /// The classes of data that the task has read, and that the service is not cleared for.
    exposed: Vec<String>,
    pub probe: Probe,
    method: Method,
    authority: Option<Authority>,
    path: String,
    query_keys: Vec<String>,
    caller: Caller,
    described: Option<Described>,
    /// The approval that this call has used up.
    approval_id: Option<String>,
}

enum Caller {
    Unknown,
    /// Its token is genuine, but no longer works.
    Former(Box<Claims>),
    Live(Arc<Node>),
}

struct Described {
    service: String,
    operation: Option<String>,
    tier: Tier,
    params: Vec<(String, String)>,
    /// Each operation with its parameters, when there are several.
    actions: Vec<String>,
    summary: Option<String>,
}

#[derive(Default, Serialize)]
struct Details<'a> {
    /// A call's record always has these fields; the subject leaves out those that are unknown.
    #[serde(flatten)]
    unknown: Option<BTreeMap<&'static str, ()>>,
    method: &'a str,
    host: Option<Cow<'a, str>>,
    port: Option<u16>,
    path: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    query_keys: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<Tier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    data: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "as_map")]
    params: &'a [(String, String)],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    actions: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approved_by: Option<&'a [String]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    elevated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<&'a BTreeMap<String, String>>,
    peer: &'a str,
    policy: &'a str,
}

impl<'a> Trail<'a> {
    pub fn new(broker: &'a Arc<Broker>, seat: &'a Arc<Seat>, method: &Method) -> Self {
        Self {
            broker,
            seat,
            config: broker.config(),
            outcome: None,
            lookout: None,
            exposed: Vec::new(),
            probe: Probe::default(),
            method: method.clone(),
            authority: None,
            path: String::new(),
            query_keys: Vec::new(),
            caller: Caller::Unknown,
            described: None,
            approval_id: None,
        }
    }

    /// Of the query only the names are kept: values are often credentials of their own.
    pub fn aim(&mut self, destination: Option<&Destination>, uri: &Uri) {
        self.authority = destination.map(|destination| destination.origin.authority.clone());
        self.path = self.quote(destination.map_or(uri.path(), |destination| &destination.path));
        if let Some(query) = uri.query() {
            let keys = query.split('&').take(32).filter_map(|pair| pair.split_once('='));
            self.query_keys = keys.map(|(key, _)| self.quote(key)).collect();
        }
    }

    pub fn aim_at(&mut self, authority: Option<&Authority>) {
        self.authority = authority.cloned();
    }

    pub fn identify(&mut self, authenticated: Result<Arc<Node>, Rejected>) -> Refused<Arc<Node>> {
        match authenticated {
            Ok(node) => {
                if let Some(trial) = self.broker.trials.config(&node, self.authority.as_ref()) {
                    self.config = trial;
                }
                self.caller = Caller::Live(node.clone());
                Ok(node)
            }
            Err(Rejected { refusal, claims }) => {
                self.caller = claims.map_or(Caller::Unknown, Caller::Former);
                Err(refusal)
            }
        }
    }

    /// Takes up the policy that is in force by now.
    pub fn refresh(&mut self, node: &Node) {
        self.config = self.in_force(node);
    }

    /// False after a reload.
    pub fn is_current(&self, node: &Node) -> bool {
        Arc::ptr_eq(&self.config, &self.in_force(node))
    }

    fn in_force(&self, node: &Node) -> Arc<Config> {
        self.broker.trials.config(node, self.authority.as_ref()).unwrap_or_else(|| self.broker.config())
    }

    pub fn describe(&mut self, call: &Call<'_>) {
        let (operation, actions) = (call.operation(), call.actions());
        let main =
            actions.iter().find(|action| operation.is_some_and(|main| std::ptr::eq(main, action.operation)));
        let spell = |action: &keyleash_policy::Action<'_>| {
            let pins = action.named().map(|(name, value)| format!(",{name}={value}"));
            self.quote(&std::iter::once(action.operation.name.clone()).chain(pins).collect::<String>())
        };
        self.described = Some(Described {
            service: call.service().name.clone(),
            operation: operation.map(|operation| operation.name.clone()),
            tier: call.tier(),
            params: main
                .iter()
                .flat_map(|action| action.named())
                .map(|(name, value)| (name.to_owned(), self.quote(value)))
                .collect(),
            actions: actions.iter().filter(|_| actions.len() > 1).take(100).map(spell).collect(),
            summary: call.summary().map(|summary| self.quote(&summary)),
        });
    }

    /// The policy's decision, given what the task has read.
    pub fn decide(&mut self, call: &Call<'_>, node: &Node, chain: &[Link<'_>]) -> Decision {
        self.exposed =
            self.broker.containment.data_read.exposed(&self.config.policy, &node.task, call.service());
        call.decide_after(chain, &self.exposed)
    }

    pub fn bill(&self, call: &Call<'_>, node: &Node) -> Refused<Bill> {
        Bill::new(self.broker, &self.config.policy, node, call, self.exposed.clone(), self.lookout.clone())
    }

    /// The lookout's reason, if it cut the call.
    pub fn true_cause(&self, refusal: Refusal) -> Refusal {
        self.lookout.as_ref().and_then(|lookout| lookout.cause()).cloned().unwrap_or(refusal)
    }

    pub fn rely_on(&mut self, consent: Option<&Consent>) {
        self.approval_id =
            consent.filter(|consent| !consent.is_elevation()).map(|consent| consent.approval_id().to_owned());
    }

    pub fn allow(
        &mut self,
        (_, tally): (Spent, Tally),
        node: &Arc<Node>,
        rule: &str,
        consent: Option<&Consent>,
    ) -> Refused<()> {
        let mut probe = std::mem::take(&mut self.probe);
        let subject = self.subject("allow");
        let details = Details {
            rule: Some(rule),
            environment: tally.service().environment.as_deref(),
            data: &tally.service().data,
            approval_id: consent.map(Consent::approval_id),
            approved_by: consent.map(Consent::approvers),
            elevated: consent.is_some_and(Consent::is_elevation),
            ..self.details(&subject)
        };
        let seq = self.broker.audit.try_record(&subject, &details)?;
        probe.decided(&self.broker.telemetry, &subject, &details.target());
        self.outcome =
            Some(Outcome::new(self.broker.clone(), node.clone(), seq, tally, self.approval_id.take(), probe));
        Ok(())
    }

    pub fn refuse(&mut self, refusal: &Refusal) {
        let (Broker { audit, anonymous, approvals, .. }, reasons) = (&**self.broker, refusal.reasons());
        let detail = self.quote(&reasons.detail);
        if let Some(outcome) = self.outcome.take() {
            return outcome.fail(reasons.code, detail);
        }
        if let Some(id) = &self.approval_id {
            approvals.report(id, Err(reasons.code));
        }
        let mut probe = std::mem::take(&mut self.probe);
        let subject = self
            .subject(if reasons.code == Code::ApprovalPending { "ask" } else { "deny" })
            .refused(reasons.code);
        let details = Details {
            rule: reasons.rule.as_deref(),
            detail: Some(&detail),
            approval_id: reasons.approval_id.as_deref().or(self.approval_id.as_deref()),
            ..self.details(&subject)
        };
        probe.decided(&self.broker.telemetry, &subject, &details.target());
        match self.caller {
            Caller::Live(_) => drop(audit.try_record(&subject, &details)),
            // No rate or kill reins these callers in.
            Caller::Unknown | Caller::Former(_) => anonymous.record(audit, &subject, &details),
        }
        match &self.caller {
            Caller::Live(node) => self.broker.detect_refusal(node, reasons.code),
            Caller::Former(claims) => self.broker.detect_former_token(claims, reasons.code),
            Caller::Unknown => {}
        }
    }

    fn subject<'s>(&'s self, decision: &'s str) -> Subject<'s> {
        let subject = Subject {
            decision: Some(decision),
            service: self.described.as_ref().map(|described| described.service.as_str()),
            operation: self.described.as_ref().and_then(|described| described.operation.as_deref()),
            ..Subject::new("call")
        };
        match &self.caller {
            Caller::Unknown => subject,
            Caller::Former(claims) => subject.claims(claims),
            Caller::Live(node) => subject.token(node),
        }
    }

    fn details(&self, subject: &Subject<'_>) -> Details<'_> {
        let described = self.described.as_ref();
        let fields = [
            ("agent", subject.agent),
            ("task_id", subject.task_id),
            ("token_id", subject.token_id),
            ("operation", subject.operation),
        ];
        let unknown =
            || fields.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| (*name, ())).collect();
        let labels = if let Caller::Live(node) = &self.caller { Some(&node.task.labels) } else { None };
        Details {
            unknown: subject.operation.is_none().then(unknown),
            method: self.method.as_str().get(..32).unwrap_or(self.method.as_str()),
            host: self.authority.as_ref().map(|authority| match &authority.host {
                keyleash_policy::Host::Name(name) => self.config.keyring.scrubber().mask_text(name),
                address => address.to_string().into(),
            }),
            port: self.authority.as_ref().map(|authority| authority.port),
            path: &self.path,
            query_keys: &self.query_keys,
            tier: described.map(|described| described.tier),
            params: described.map_or(&[], |described| &described.params),
            actions: described.map_or(&[], |described| &described.actions),
            summary: described.and_then(|described| described.summary.as_deref()),
            labels: labels.filter(|labels| !labels.is_empty()),
            peer: &self.seat.peer,
            policy: self.config.policy.digest(),
            ..Details::default()
        }
    }

    /// An agent that has come by a secret must not be able to put it on record.
    fn quote(&self, text: &str) -> String {
        let mut text = self.config.keyring.scrubber().mask_text(text).into_owned();
        if text.len() > LONGEST_QUOTE {
            text.truncate(text.floor_char_boundary(LONGEST_QUOTE));
            text.push('…');
        }
        text
    }
}

impl Details<'_> {
    fn target(&self) -> Target<'_> {
        Target { method: self.method, host: self.host.as_deref(), path: self.path, tier: self.tier }
    }
}

fn as_map<S: serde::Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
