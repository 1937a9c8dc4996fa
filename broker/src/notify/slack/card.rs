//! An approval as a Slack message. Whatever an agent wrote goes into the `text` elements of rich text, in which
//! Slack reads no markup, mention or emoji code.

use keyleash_sdk::{Approval, ApprovalState, BodyForm, ShownRequest, printable, printable_lines};
use serde_json::{Value, json};

pub const APPROVE: &str = "approve";
pub const REJECT: &str = "reject";

/// In characters. Slack allows a text 3,000, and folds long ones away.
const LONGEST_REQUEST: usize = 2500;
const LONGEST_LINE: usize = 300;

pub fn notice(text: &str) -> Vec<Value> {
    vec![rich(vec![section(vec![plain(text)])])]
}

pub fn blocks(approval: &Approval, url: &str, takes_clicks: bool) -> Vec<Value> {
    let request = whole_request(approval);
    let mut parts = vec![section(vec![bold(&clip(&approval.summary))]), section(facts(approval))];
    match &request {
        Some(request) => parts.extend([
            section(vec![plain("The request, as the agent wrote it:")]),
            json!({ "type": "rich_text_preformatted", "elements": [plain(request)] }),
        ]),
        None => parts
            .push(section(vec![plain("It cannot be shown whole here, so it is decided in the console.")])),
    }
    parts.push(section(vec![bold(&outcome(approval))]));

    let mut buttons = Vec::new();
    if takes_clicks
        && approval.state == ApprovalState::Pending
        && request.is_some()
        && !approval.needs_passkey()
    {
        let answer = |action, label, style| json!({ "type": "button", "action_id": action, "text": button_text(label), "style": style, "value": approval.id });
        buttons.extend([answer(APPROVE, "Approve", "primary"), answer(REJECT, "Reject", "danger")]);
    }
    buttons.push(
        json!({ "type": "button", "action_id": "open", "text": button_text("Open in Keyleash"), "url": url }),
    );
    vec![rich(parts), json!({ "type": "actions", "elements": buttons })]
}

pub fn outcome(approval: &Approval) -> String {
    let in_favour = approval.votes.iter().filter(|vote| vote.approve).map(|vote| vote.user.as_str());
    let by = in_favour.collect::<Vec<_>>().join(", ");
    let until = approval.expires.strftime("%Y-%m-%d %H:%M UTC");
    let passkey =
        if approval.needs_passkey() { " It needs a passkey, so it is decided in the console." } else { "" };
    match (approval.state, approval.upstream_status, approval.failure) {
        (ApprovalState::Pending, ..) if by.is_empty() => {
            format!("Waiting for a decision until {until}.{passkey}")
        }
        (ApprovalState::Pending, ..) => {
            format!("Approved by {by}; waiting for others until {until}.{passkey}")
        }
        (ApprovalState::Approved, ..) => {
            format!("Approved by {by}. It runs once, when the agent tries again.")
        }
        (ApprovalState::Ran, Some(status), _) => {
            format!("Approved by {by}. It ran, and the service answered {status}.")
        }
        (ApprovalState::Ran, _, Some(code)) => format!("Approved by {by}. The call ended in {code}."),
        (ApprovalState::Ran, ..) => format!("Approved by {by}. It was sent."),
        (ApprovalState::Rejected, ..) => match approval.rejection().map(|vote| (&vote.user, &vote.reason)) {
            Some((user, Some(reason))) => format!("Rejected by {user}: {}", clip(reason)),
            Some((user, None)) => format!("Rejected by {user}."),
            None => "Rejected.".to_owned(),
        },
        (ApprovalState::Unused, ..) => {
            format!("Approved by {by}, but the agent never tried again. It did not run.")
        }
        (ApprovalState::Expired, ..) => "Nobody decided in time. It did not run.".to_owned(),
        (ApprovalState::Frozen, ..) => "A freeze began first. It did not run.".to_owned(),
        (ApprovalState::Killed, ..) => "Its task was killed or ended. It did not run.".to_owned(),
    }
}

/// None unless an approver can read here all that they would approve.
pub fn whole_request(approval: &Approval) -> Option<String> {
    let ShownRequest { method, url, headers, body, body_form } = &*approval.request;
    if *body_form == BodyForm::Base64 || body.len() > 4 * LONGEST_REQUEST {
        return None;
    }
    let mut lines = vec![printable(&format!("{method} {url}")).into_owned()];
    lines.extend(headers.iter().map(|(name, value)| printable(&format!("{name}: {value}")).into_owned()));
    if !body.is_empty() {
        lines.push(format!("\n{}", printable_lines(body)));
    }
    Some(lines.join("\n")).filter(|text| text.chars().count() <= LONGEST_REQUEST)
}

fn facts(approval: &Approval) -> Vec<Value> {
    let Approval { service, operation, tier, agent, owner, chain, .. } = approval;
    let mut facts = Vec::new();
    if let Some(time) = approval.ran_before {
        facts.push((
            "Warning",
            format!("the same request already ran at {}", time.strftime("%Y-%m-%d %H:%M UTC")),
        ));
    }
    facts.push(("Action", format!("{service}:{operation} ({tier})")));
    facts.push(("Agent", format!("{agent}, owned by {owner}")));
    if chain.len() > 1 {
        facts.push((
            "Delegation",
            chain.iter().map(|link| link.agent.as_str()).collect::<Vec<_>>().join(" > "),
        ));
    }
    facts.extend(approval.purpose.clone().map(|purpose| ("Purpose, as the agent claims it", purpose)));
    facts
        .iter()
        .flat_map(|(name, value)| [bold(&format!("{name}: ")), plain(&format!("{}\n", clip(value)))])
        .collect()
}

fn clip(text: &str) -> String {
    let text = printable(text);
    let mut rest = text.chars();
    let kept: String = rest.by_ref().take(LONGEST_LINE).collect();
    // Slack refuses an empty text.
    if rest.next().is_some() || kept.is_empty() { kept + "…" } else { kept }
}

fn rich(elements: Vec<Value>) -> Value {
    json!({ "type": "rich_text", "elements": elements })
}

fn section(elements: Vec<Value>) -> Value {
    json!({ "type": "rich_text_section", "elements": elements })
}

fn plain(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn bold(text: &str) -> Value {
    json!({ "type": "text", "text": text, "style": { "bold": true } })
}

fn button_text(label: &str) -> Value {
    json!({ "type": "plain_text", "text": label })
}
