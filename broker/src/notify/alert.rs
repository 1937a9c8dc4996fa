//! An alert in words.

use keyleash_sdk::{Alert, printable};

use crate::broker::Broker;

const DETAILS_SHOWN: usize = 5;

/// Made of names from the policy alone, so it is safe wherever it is shown.
pub fn headline(Alert { title, agent, owner, action, count, .. }: &Alert) -> String {
    let about = agent.as_ref().map(|agent| format!(": {agent}")).unwrap_or_default();
    let owner = owner.as_ref().map(|owner| format!(", owned by {owner}")).unwrap_or_default();
    let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
    let action = match action.as_str() {
        "freeze" => " Keyleash imposed a freeze.",
        "kill" => " Keyleash answered with a kill.",
        _ => "",
    };
    format!("{title}{about}{owner}{times}.{action}")
}

/// With details that may quote the agent, so it must be shown as plain text.
pub fn in_full(broker: &Broker, alert: &Alert) -> String {
    let details =
        alert.details.iter().take(DETAILS_SHOWN).map(|detail| format!("• {:.400}", printable(detail)));
    let more = (alert.details.len() > DETAILS_SHOWN).then(|| "• and more".to_owned());
    [headline(alert)]
        .into_iter()
        .chain(details)
        .chain(more)
        .chain([url(broker)])
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn url(broker: &Broker) -> String {
    format!("{}/alerts", broker.endpoints.console_url)
}
