//! `trace`.

use clap::Args;
use keyleash_sdk::printable;

use super::Context;
use super::audit::event;
use super::output::{count, local_time};
use crate::evidence::records::Fields;
use crate::evidence::trace::{Event, Token, Trace};

#[derive(Args)]
pub struct TraceCommand {
    task: String,
}

enum Step<'a> {
    Event(&'a Event),
    Child(&'a Token),
}

impl TraceCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        context.show(&Trace::of(&*context.console().await?, &self.task).await?, |trace| {
            let mut lines = vec![format!("Task {}, trace id {}", trace.task_id, trace.trace_id)];
            trace.tokens.iter().for_each(|root| draw(root, "", "", &mut lines));
            lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
        })
    }
}

/// `branch` leads the token's own line, and `indent` those below it.
fn draw(token: &Token, branch: &str, indent: &str, lines: &mut Vec<String>) {
    let text = |name: &str| token.mint.as_ref()?.text(name);
    let facts = [
        Some(token.token_id.clone()),
        text("purpose").map(|purpose| format!("{purpose:?}")),
        text("scope").map(|scope| format!("scope {scope}")),
        text("sandbox").map(|sandbox| format!("sandbox {sandbox}")),
        token.mint.as_ref().and_then(|mint| Some(format!("started by {}", mint.user.as_ref()?))),
        (token.renewals > 0).then(|| count(token.renewals as usize, "renewal")),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join("  ");
    lines.push(format!("{}  {branch}{}  {facts}", local_time(token.first_seen), token.agent));

    let events = token.events.iter().map(|event| (event.record.time, Step::Event(event)));
    let mut steps: Vec<_> =
        events.chain(token.children.iter().map(|child| (child.first_seen, Step::Child(child)))).collect();
    steps.sort_by_key(|(time, _)| *time);
    for (index, (time, step)) in steps.iter().enumerate() {
        let (fork, below) = if index + 1 == steps.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        match step {
            Step::Child(child) => draw(child, &format!("{indent}{fork}"), &format!("{indent}{below}"), lines),
            Step::Event(Event { record, more }) => {
                let more = if *more > 0 { format!("  and {more} more like it") } else { String::new() };
                lines.push(format!("{}  {indent}{fork}{}{more}", local_time(*time), event(record)));
            }
        }
    }
}
