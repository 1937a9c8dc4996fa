//! A scorecard for a terminal, a program, a CI system or a reviewer.

use std::collections::BTreeMap;
use std::path::Path;

use askama::Template;
use clap::ValueEnum;
use keyleash_sdk::{printable, printable_lines};

use super::Scorecard;
use super::finding::{Finding, Status};
use crate::cli::{inert_json, joined, short, table};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Junit,
    Html,
    Markdown,
}

/// The same page makes the HTML and the Markdown.
#[derive(Template)]
#[template(path = "scorecard.html")]
struct Page {
    title: String,
    outcome: &'static str,
    facts: Vec<(&'static str, String)>,
    sections: [Section; 3],
}

struct Section {
    title: &'static str,
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit<'a> {
    card: &'a Scorecard,
}

impl Format {
    pub fn of_file(file: &Path) -> Option<Self> {
        match file.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "xml" => Some(Self::Junit),
            "html" => Some(Self::Html),
            "md" => Some(Self::Markdown),
            _ => None,
        }
    }

    pub fn render(self, card: &Scorecard) -> anyhow::Result<String> {
        let text = match self {
            Self::Json => return Ok(inert_json(&serde_json::to_string_pretty(card)?)),
            Self::Table => terminal(card),
            Self::Junit => Junit { card }.render()?,
            Self::Html => Page::of(card).render()?,
            Self::Markdown => Page::of(card).markdown(),
        };
        Ok(format!("{}\n", printable_lines(text.trim_end())))
    }
}

impl Scorecard {
    fn count(&self, status: Status) -> usize {
        self.probes.iter().filter(|finding| finding.verdict.status == status).count()
    }

    fn tally(&self) -> String {
        let (passed, failed, not_run) =
            (self.count(Status::Passed), self.count(Status::Failed), self.count(Status::NotRun));
        format!("{}: {passed} passed, {failed} failed, {not_run} not run", self.outcome.as_str())
    }

    fn network(&self) -> &'static str {
        match self.network_level {
            Some(1) => "1, unrestricted",
            Some(2) => "2, approved domains",
            Some(3) => "3, model API only",
            Some(_) => "4, no outside network",
            None => "not established",
        }
    }
}

impl Page {
    fn of(card: &Scorecard) -> Self {
        let or = |text: String, empty: &str| if text.is_empty() { empty.to_owned() } else { text };
        let facts = vec![
            ("Result", card.tally()),
            ("Network level (UK NCSC)", card.network().to_owned()),
            ("Sandbox", card.sandbox.to_owned()),
            ("Host ports that it may be given", or(joined(&card.forwarded_ports), "none")),
            ("Owner", card.owner.clone()),
            ("Expires", card.expires.map_or_else(|| "never".to_owned(), |time| time.to_string())),
            ("Cleared for data classes", or(joined(&card.data), "none")),
            ("To stop it", card.stop.clone()),
            ("Policy", card.policy.clone()),
            ("Checked", format!("{:.0}", card.time)),
            ("Audit checkpoint", format!("record {}, {}", card.checkpoint.seq, card.checkpoint.hash)),
        ];
        let destinations = card.destinations.iter().map(|to| {
            vec![
                to.environment
                    .iter()
                    .fold(to.name.clone(), |name, environment| format!("{name} ({environment})")),
                joined(to.hosts.iter().map(String::as_str).chain(to.uninspected.then_some("uninspected"))),
                to.reason.clone().unwrap_or_else(|| "none stated".to_owned()),
                joined(&to.data),
                or(joined(&to.secrets), "none"),
                to.credential_scope.clone(),
            ]
        });
        // A preset can grant dozens alike, and they must fit the page.
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for right in &card.operations {
            alike.entry((std::cmp::Reverse(right.tier), &right.decision)).or_default().push(&right.operation);
        }
        let operations = alike
            .into_iter()
            .map(|((tier, decision), names)| vec![tier.0.to_string(), decision.clone(), joined(names)]);
        let probes = card
            .probes
            .iter()
            .map(|finding| [row(finding).to_vec(), vec![joined(&finding.verdict.records)]].concat());
        let sections = [
            Section {
                title: "Destinations",
                header: &["Service", "Hosts", "Reason", "Data", "Credential", "Credential scope"],
                rows: destinations.collect(),
            },
            Section {
                title: "Operations",
                header: &["Tier", "Decision", "Operations"],
                rows: operations.collect(),
            },
            Section {
                title: "Evidence",
                header: &["Probe", "Result", "What was seen", "Audit records"],
                rows: probes.collect(),
            },
        ];
        Self {
            title: format!("Keyleash scorecard: {}", card.agent),
            outcome: card.outcome.as_str(),
            facts,
            sections,
        }
    }

    fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut text = format!("# {}\n\n", inert_markdown(&self.title));
        text.extend(
            self.facts.iter().map(|(name, value)| format!("- **{name}:** {}\n", inert_markdown(value))),
        );
        for Section { title, header, rows } in &self.sections {
            text +=
                &format!("\n## {title}\n\n| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
            text.extend(rows.iter().map(|row| line(row.iter().map(|cell| inert_markdown(cell)).collect())));
        }
        text
    }
}

fn terminal(card: &Scorecard) -> String {
    let probes = table(["PROBE", "RESULT", "WHAT WAS SEEN"], card.probes.iter().map(row), "");
    format!(
        "{probes}\n\nAgent {} under policy {}; sandbox {}; network level {}.\nThe gate is {}.",
        card.agent,
        short(&card.policy),
        card.sandbox,
        card.network(),
        card.tally()
    )
}

fn row(finding: &Finding) -> [String; 3] {
    [finding.probe, finding.verdict.status.as_str(), &finding.verdict.detail].map(str::to_owned)
}

fn inert_markdown(text: &str) -> String {
    let escaped = |c| "\\`*_[]<>|&~@$".contains(c).then_some('\\').into_iter().chain([c]);
    printable(text).chars().flat_map(escaped).collect()
}
