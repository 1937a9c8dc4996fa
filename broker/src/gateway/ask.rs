//! Holding a call for a person.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use keyleash_policy::{Asked, Call, Tier};
use keyleash_sdk::{Approval, ApprovalState, BodyForm, Code, Delegate, Requirement, ShownRequest, is_probe};
use tokio::time::Instant;

use super::Outgoing;
use super::body::{Whole, too_large};
use super::outgoing::with_query;
use super::permit::Clearance;
use super::protocols;
use crate::approvals::{Identity, RequestDigest, Standing, preferred_wait};
use crate::broker::{Broker, Config};
use crate::credentials::clear_slot;
use crate::limits::SHOWN_BODY_BYTES;
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::scrub::Scrubber;
use crate::tokens::{Flight, Node, Work};

/// A call that a person must approve.
pub struct Question<'a> {
    pub config: &'a Config,
    pub call: &'a Call<'a>,
    pub asked: Asked,
    pub request: &'a Outgoing,
    pub body: &'a Whole,
}

impl Question<'_> {
    /// None once a person has answered: the call is then judged afresh, and asks again to use the answer.
    /// `until` is when the caller's wait ends, however many times that happens.
    pub async fn ask(
        self,
        broker: &Broker,
        flight: &Flight,
        until: &mut Option<Instant>,
    ) -> Refused<Option<Clearance>> {
        let (draft, fingerprint) = self.draft(flight.node())?;
        let draft_id = draft.id.clone();
        let mut hold = match broker.approvals.present(flight.node(), draft, fingerprint).await? {
            Standing::Cleared(consent) => return Ok(Some(Clearance::Approved(self.asked, consent))),
            Standing::Waiting(hold) => hold,
        };
        if hold.id == draft_id {
            broker.detect_approval_flood(flight.node());
        }
        flight.turn_to(Work::Hold, None)?;
        let until = *until.get_or_insert_with(|| Instant::now() + self.patience());
        let decided =
            tokio::time::timeout_at(until, broker.shutdown.unless_begun(hold.decided(&broker.approvals)))
                .await;
        flight.turn_to(Work::Call, None)?;

        let refusal = match decided {
            Ok(Ok(ApprovalState::Expired)) => {
                Refusal::new(Code::ApprovalRejected, "nobody answered before the approval expired")
                    .next_step("send the request again to ask afresh")
            }
            Ok(Ok(_)) => return Ok(None),
            _ => {
                // The agent is about to rely on the id.
                broker.store.flush().durable().await?;
                Refusal::new(Code::ApprovalPending, "a person has been asked to approve this request").next_step(format!(
                    "send exactly the same request again later; GET /v1/approvals/{}?wait=60 at the gateway waits for the answer",
                    hold.id
                ))
            }
        };
        Err(refusal.approval(&hold.id).rule(self.asked.rule()))
    }

    fn patience(&self) -> Duration {
        let settings = self.config.policy.approvals();
        let by_rule = self.asked.approval_rules().iter().filter_map(|rule| rule.hold).min();
        let wait = self
            .request
            .wait
            .or(preferred_wait(&self.request.headers))
            .or(by_rule)
            .or(self.call.service().hold);
        wait.unwrap_or(settings.hold).min(settings.expires)
    }

    fn draft(&self, node: &Node) -> Refused<(Approval, String)> {
        let Self { config, call, asked, .. } = self;
        let (scrubber, created) = (config.keyring.scrubber(), Timestamp::now());
        let mask = |text: &str| scrubber.mask_text(text).into_owned();
        let (request, RequestDigest { digest, fingerprint }) = self.exact_request(node, &scrubber)?;
        let operation = call.operation().map(|operation| operation.name.clone()).unwrap_or_default();
        let mut chain: Vec<_> = node.lineage().map(delegate).collect();
        chain.reverse();
        let (requirements, rules) = (self.requirements(), asked.approval_rules());
        let notify: Vec<String> = rules.iter().flat_map(|rule| rule.notify.clone()).collect();
        let approval = Approval {
            id: format!("apr_{}", hex::encode(random::bytes::<6>())),
            state: ApprovalState::Pending,
            expires: created
                .checked_add(config.policy.approvals().expires)
                .unwrap_or(Timestamp::MAX)
                .min(node.task.deadline),
            agent: node.agent.clone(),
            owner: config.agent(&node.agent)?.owner.clone(),
            task_id: node.task.id.clone(),
            token_id: node.id.clone(),
            purpose: node.task.purpose.clone(),
            requester: node.task.started_by.clone(),
            service: call.service().name.clone(),
            tier: call.tier().to_string(),
            summary: mask(
                &call.summary().unwrap_or_else(|| format!("{operation} on {}", call.service().name)),
            ),
            params: call
                .actions()
                .iter()
                .flat_map(|action| action.named())
                .map(|(name, value)| (name.to_owned(), mask(value)))
                .collect(),
            rule: asked.rule().to_owned(),
            request: Arc::new(request),
            notify: if is_probe(&node.task.id) {
                Some(Vec::new())
            } else {
                (!notify.is_empty()).then_some(notify)
            },
            votes: Vec::new(),
            ran_before: None,
            can_elevate: call.tier() < Tier::Irreversible
                && matches!(call.actions(), [action] if action.is_fully_named())
                && !requirements.iter().any(|requirement| requirement.passkey),
            upstream_status: None,
            failure: None,
            created,
            digest,
            chain,
            operation,
            requirements,
        };
        Ok((approval, fingerprint))
    }

    /// What is shown and what is digested come from the same values.
    fn exact_request(&self, node: &Node, scrubber: &Scrubber) -> Refused<(ShownRequest, RequestDigest)> {
        let Self { request, body, .. } = self;
        let shown = protocols::shown(self.call, &body.decoded);
        if shown.len() > SHOWN_BODY_BYTES {
            return Err(too_large(SHOWN_BODY_BYTES));
        }
        let service = self.call.service();
        let (mut headers, mut query) = (request.headers.clone(), request.query.clone());
        if let Some(credential) = &service.credential {
            clear_slot(credential, &mut headers, &mut query);
        }
        let url = with_query(
            format!("{}://{}{}", request.origin.scheme, request.origin.host_header(), request.path),
            query.as_deref(),
        );
        let destination = serde_json::json!([
            service.name,
            service.connect_to.as_ref().map(ToString::to_string),
            service.credential
        ]);
        let (token_id, method) = (&node.id, request.method.as_str());
        let identity = Identity {
            token_id,
            destination: &destination.to_string(),
            method,
            url: &url,
            headers: &headers,
            body: &protocols::identity(self.call, &body.sent, &body.decoded),
        };
        let digest = identity.digest();

        scrubber.mask_headers(&mut headers);
        let mut content = shown.to_vec();
        scrubber.mask(&mut content);
        let (body, body_form) = match String::from_utf8(content) {
            Ok(text) => (text, BodyForm::Text),
            Err(binary) => (BASE64_STANDARD.encode(binary.as_bytes()), BodyForm::Base64),
        };
        let text = |bytes: &[u8]| {
            std::str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
        };
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
        Ok((
            ShownRequest {
                method: method.to_owned(),
                url: scrubber.mask_text(&url).into_owned(),
                headers,
                body,
                body_form,
            },
            digest,
        ))
    }

    fn requirements(&self) -> Vec<Requirement> {
        let rules = self.asked.approval_rules();
        if rules.is_empty() {
            return vec![Requirement {
                approvers: Vec::new(),
                quorum: 1,
                passkey: false,
                not_requester: false,
            }];
        }
        let requirement = |rule: &Arc<keyleash_policy::ApprovalRule>| Requirement {
            approvers: rule.approvers.clone(),
            quorum: rule.quorum as usize,
            passkey: rule.passkey,
            not_requester: rule.not_requester,
        };
        rules.iter().map(requirement).collect()
    }
}

fn delegate(node: &Node) -> Delegate {
    Delegate { agent: node.agent.clone(), token_id: node.id.clone(), purpose: node.purpose.clone() }
}
